"""The list of runs, two runs side by side, and the frame around every page, in Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect
from viewer_runs import Puppet, book_trip, many_steps

import acp
from tracebus.store import format_duration, load_run


def listed(page):
    return page.locator(".row .cell-id a")


def test_runs_can_be_read_sorted_filtered_and_searched(page, visit):
    failed = book_trip(tags=["nightly"])
    passed = book_trip(card_works=True, insured=True, metadata={"ticket": "T-99"})
    long = many_steps(100, agent_version="batcher")
    visit()

    expect(listed(page)).to_have_text([long.id, passed.id, failed.id])
    stored = load_run(failed.path)
    expect(page.locator(".row").last.get_by_role("gridcell")).to_have_text(
        [
            "",
            f"{failed.id}PermissionError: the card was declined",
            "failure",
            "trips-1nightlygpt-4o-mini",
            f"{stored.start_time:%Y-%m-%d %H:%M:%S}",
            format_duration(stored.duration_ms),
            "8",
            "2,200",
            "$0.00042",  # 2,000 tokens at $0.15 a million, and 200 at $0.60.
        ]
    )

    page.get_by_role("button", name="Steps").click()
    expect(listed(page)).to_have_text([long.id, passed.id, failed.id])
    page.get_by_role("button", name="Steps").click()
    expect(listed(page)).to_have_text([failed.id, passed.id, long.id])
    page.get_by_role("button", name="success").click()
    expect(listed(page)).to_have_text([passed.id, long.id])
    page.get_by_role("searchbox").fill("TRIPS t-99")
    expect(listed(page)).to_have_text([passed.id])

    page.reload()
    expect(page.locator("footer")).to_contain_text("1 of 3 runs")
    page.get_by_role("searchbox").fill("no such words")
    page.get_by_role("link", name="Show all runs").click()
    page.get_by_role("button", name="Cost").click()
    expect(listed(page)).to_have_text([passed.id, failed.id, long.id])
    page.locator(".row .cell-steps").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(passed.id)


def test_an_empty_folder_says_what_to_do_and_runs_come_and_go_by_themselves(page, visit):
    visit()
    expect(page.locator(".empty")).to_contain_text(str(Path("traces").resolve()))
    expect(page.locator(".empty")).to_contain_text("with tracebus.session():")

    with Puppet() as agent:
        expect(page.locator(".row .status")).to_have_text("running")
        agent.open("search")
        agent.close()
        expect(page.locator(".row .cell-steps")).to_have_text("1")
        agent.kill()
        expect(page.locator(".row .status")).to_have_text("killed")

    shutil.rmtree(f"traces/{agent.id}")
    expect(page.get_by_text("No runs yet")).to_be_visible()


def test_a_damaged_run_shows_as_damaged_and_hides_no_other(page, visit):
    sound, broken = book_trip(), book_trip()
    meta = (broken.path / "meta.json").read_text()
    (broken.path / "meta.json").write_text(meta[:40])
    visit()

    expect(listed(page)).to_have_text([sound.id, broken.id])
    expect(page.locator(".row .status")).to_have_text(["failure", "damaged"])
    listed(page).last.click()
    expect(page.locator(".empty")).to_contain_text(re.compile("is damaged.*Restore or mend it"))

    (broken.path / "meta.json").write_text(meta)
    expect(page.get_by_role("treeitem")).to_have_count(8)


def test_a_long_list_keeps_only_the_rows_in_sight(page, visit):
    for number in range(500):
        folder = Path(f"traces/run_{number:03}")
        folder.mkdir(parents=True)
        meta = {"run_id": folder.name, "status": "success", "start_time": 1e9 + number}
        (folder / "meta.json").write_text(json.dumps(meta))
    visit()

    expect(listed(page).first).to_have_text("run_499")
    page.keyboard.press("End")
    expect(listed(page).last).to_have_text("run_000")
    assert listed(page).count() < 40
    page.keyboard.press("Enter")
    expect(page.get_by_text("This run has no steps")).to_be_visible()
    page.keyboard.press("u")
    expect(page.locator("footer")).to_contain_text("500 runs")


def test_two_runs_are_shown_side_by_side(page, visit):
    first, second = book_trip(), book_trip(city="Bergen", card_works=True, insured=True)
    visit()
    expect(listed(page)).to_have_count(2)
    for key in "j", "x", "j", "x", "Enter":
        page.keyboard.press(key)

    expect(page.locator(".pairs .head a")).to_have_text([first.id, second.id])
    expect(page.locator(".heading")).to_contain_text("8 → 9+1")
    expect(page.locator("[data-kind=added] .side")).to_have_text(["", re.compile("^insure")])
    expect(page.locator(".panel .title")).to_have_text("reasonaskfirst divergence")
    prompt = page.locator(".change", has_text="input.messages[1].content")
    expect(prompt.locator("mark")).to_have_text(["Oslo", "Bergen"])

    page.keyboard.press("n")
    expect(page.locator(".panel h2")).to_have_text("weather")
    page.locator("[data-kind=added]").click()
    expect(page.locator(".panel .new")).to_contain_text(["basic", "P-7"])
    page.get_by_role("button", name="Outcome").click()
    expect(page.locator(".change", has_text="status").locator("mark")).to_have_text(
        ["failure", "success"]
    )
    page.get_by_role("button", name="Only differences").click()
    expect(page.locator(".row")).to_have_count(7)

    page.get_by_role("link", name="Swap").click()
    page.locator("[data-kind=removed]").click()
    page.get_by_role("link", name=f"#8 in {second.id}").click()
    expect(page.locator(".step h2")).to_have_text("insure")


def test_generated_ids_can_be_left_out_of_a_comparison(page, visit):
    def agent(call_id, answer):
        with acp.session() as run:
            acp.tool("plan")(lambda: {"tool_call_id": call_id})()
            acp.tool("answer")(lambda: {"tool_call_id": call_id, "text": answer})()
        return run.id

    visit(f"diff/{agent('call_1', 'yes')}/{agent('call_2', 'no')}")
    expect(page.locator(".panel h2")).to_have_text("plan")
    page.get_by_role("link", name="Leave out tool_call_id").click()
    expect(page.locator(".panel h2")).to_have_text("answer")
    expect(page.locator(".change code")).to_have_text(["output.text"])
    page.get_by_role("link", name="Swap").click()
    expect(page.locator(".change .old")).to_have_text("no")
    page.get_by_label("A key to leave out").fill("text")
    page.keyboard.press("Enter")
    expect(page.locator(".heading h2")).to_have_text(
        "The runs behave the same, but for the keys left out"
    )
    for key in ("text", "tool_call_id"):
        page.get_by_role("link", name=f"Compare {key}").click()
    expect(page.locator(".heading h2")).to_have_text("Steps: 2 changed")


def test_a_run_s_page_leads_to_comparing_it(page, visit):
    first, second = book_trip(), book_trip()
    visit(f"runs/{first.id}")
    page.get_by_role("link", name="Compare").click()
    page.get_by_label(f"Compare {second.id}").click()
    page.get_by_role("link", name="Compare").click()

    expect(page.locator(".heading h2")).to_have_text("The runs behave the same")


@pytest.mark.parametrize("route", ["runs/run_gone", "diff/run_gone/run_lost"])
def test_a_link_to_a_missing_run_says_so(page, visit, console, route):
    visit(route)

    expect(page.locator(".empty")).to_contain_text("There is no run run_gone in")
    page.get_by_role("link", name="See all runs").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    console[:] = [entry for entry in console if "status of 404" not in entry]


def test_the_page_tells_when_the_server_is_gone_and_recovers(page, serve, console):
    run, server = book_trip(), serve()
    page.goto(f"{server.url}/#/runs/{run.id}/steps/8")
    expect(page.locator(".error")).to_be_visible()

    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("Is `tracebus view` still running?")
    serve(port=server.port)
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("pay")
    expect(page.get_by_role("treeitem")).to_have_count(8)
    console[:] = [entry for entry in console if "net::ERR_" not in entry]


def test_the_token_comes_from_the_address_or_is_asked_for(page, serve, console):
    run, server = book_trip(), serve(token="open-sesame")
    page.goto(f"{server.url}/#token=open-sesame?/runs/{run.id}")
    expect(page.get_by_role("treeitem")).to_have_count(8)
    assert page.url == f"{server.url}/#/runs/{run.id}"
    assert console == []

    page.evaluate("sessionStorage.clear()")
    page.get_by_label("Token", exact=True).fill("open-sesame")
    page.keyboard.press("Enter")
    expect(page.get_by_role("treeitem")).to_have_count(8)
    console[:] = [entry for entry in console if "status of 401" not in entry]


def test_the_theme_follows_the_system_until_one_is_chosen(page, visit):
    light, dark = "rgb(255, 255, 255)", "rgb(18, 20, 26)"
    body = page.locator("body")
    visit()
    expect(body).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)

    page.keyboard.press("t")
    expect(body).to_have_css("background-color", light)
    page.reload()
    expect(body).to_have_css("background-color", light)
    page.get_by_role("button", name="Light or dark").click()
    expect(body).to_have_css("background-color", dark)
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("First failure")


def test_every_page_fits_a_narrow_window(page, visit):
    first, second = book_trip(), book_trip(city="Bergen", card_works=True)
    page.set_viewport_size({"width": 380, "height": 700})

    def fits(selector):
        expect(page.locator(selector).first).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 380

    visit()
    fits(".row .cell-duration")
    visit(f"diff/{first.id}/{second.id}")
    fits(".change")
    visit(f"runs/{first.id}")
    fits(".bar")
    expect(page.locator(".panel")).to_be_hidden()
    page.get_by_role("button", name="Findings").click()
    fits(".finding")
    page.get_by_role("link", name="#8 pay").first.click()
    fits(".step h2")
    fits("[aria-selected=true].row")
    page.get_by_role("button", name="Close").click()
    expect(page.locator(".panel")).to_be_hidden()


def test_a_comparison_shows_images_and_says_what_it_could_not_compare(page, visit):
    def agent(colour):
        with acp.session() as run:
            acp.tool("draw")(lambda password: Image.new("RGB", (8, 4), colour))("hunter2-Xq81")
        return run.id

    visit(f"diff/{agent('red')}/{agent('red')}")
    expect(page.locator(".heading h2")).to_have_text("No difference shows")
    expect(page.locator(".notices")).to_contain_text("1 value could not be compared")
    expect(page.locator(".notices")).to_contain_text("input.password: it is masked")
    visit(f"diff/{agent('red')}/{agent('blue')}")
    for side in (".old", ".new"):
        expect(page.locator(f".change {side} img")).to_have_js_property("naturalWidth", 8)
