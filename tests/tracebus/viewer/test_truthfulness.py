"""In Chromium: whatever was recorded can be reached, and no verdict is surer than its data."""

import contextlib
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

import pytest
from many_runs import order
from playwright.sync_api import expect
from recorded import cli, eventually, folders, program
from sample_agent import ask
from viewer_runs import Puppet, book_trip, reply

import tracebus


def part(page, title):
    return page.get_by_role("region", name=title, exact=True)


def listed(page):
    return page.locator(".row .cell-id a")


def selected(page):
    return page.get_by_role("treeitem", selected=True)


def returning(value, name="give", **session):
    with tracebus.session(**session) as run:
        tracebus.tool(name)(lambda: value)()
    return run


def test_the_list_marks_damaged_and_incomplete_runs_with_their_reason(page, visit):
    emptied, truncated = order(), order()
    visit()
    expect(page.locator(".row .status")).to_have_text(["success"] * 2)

    (emptied.path / "steps.jsonl").write_text("")
    meta = truncated.path / "meta.json"
    meta.write_text(json.dumps(json.loads(meta.read_text()) | {"truncated": True}))

    expect(page.locator(".row .status")).to_have_text(["incomplete", "damaged"])
    expect(page.locator(".cell-id small").last).to_have_text(
        re.compile("^meta.json counts 3 steps")
    )
    listed(page).last.click()
    expect(page.locator(".heading .status")).to_have_text("damaged")


def test_a_killed_run_has_one_count_of_steps_and_an_open_end(page, visit):
    with Puppet() as agent:
        agent.open("hung")
        visit(f"runs/{agent.id}")
        expect(page.get_by_role("treeitem")).to_have_count(1)
        agent.kill()
    expect(page.locator(".heading .facts")).to_contain_text("at least")
    expect(page.locator(".row .time")).to_contain_text("≥")
    bar, track = (page.locator(name).bounding_box() for name in (".bar", ".track"))
    assert bar["x"] + bar["width"] >= track["x"] + track["width"] - 1

    source = shutil.move(f"traces/{agent.id}", "moved")
    Path("traces", agent.id).mkdir()
    shutil.copy(f"{source}/meta.json", f"traces/{agent.id}")
    visit()
    expect(page.locator(".row .cell-steps")).to_have_text("0")
    shutil.copytree(source, f"traces/{agent.id}", dirs_exist_ok=True)
    expect(page.locator(".row .cell-steps")).to_have_text("1")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells when a process began")
def test_a_killed_run_whose_process_id_is_in_use_again_is_not_running(page, visit):
    with Puppet() as agent:
        agent.open("hung")
        agent.kill()
    meta = Path("traces", agent.id, "meta.json")
    meta.write_text(json.dumps(json.loads(meta.read_text()) | {"pid": os.getpid()}))
    visit()
    expect(page.locator(".row .status")).to_have_text("killed")


def test_a_cost_that_is_partly_unknown_sorts_by_what_is_known(page, visit):
    with tracebus.session() as mixed:
        tracebus.llm_wrapper(lambda: reply("a", model="gpt-4o"))()
        tracebus.llm_wrapper(lambda: reply("a", model="mine"))()
    cheap = order()
    visit("?sort=-cost")

    expect(listed(page)).to_have_text([mixed.id, cheap.id])
    expect(page.locator(".row .cell-cost").first).to_contain_text("+ unknown")


def test_the_first_failure_is_the_one_that_ended_the_run(page, visit):
    with (
        contextlib.suppress(KeyError),
        tracebus.session() as run,
        tracebus.step("act", name="outer"),
    ):
        with contextlib.suppress(ZeroDivisionError):
            tracebus.tool("handled")(lambda: 1 / 0)()
        tracebus.tool("fine")(int)()
        raise KeyError("crash")
    visit(f"runs/{run.id}")
    expect(page.locator(".finding").first).to_be_visible()

    for name in ("outer", "handled"):
        page.keyboard.press("f")
        expect(selected(page).locator(".name")).to_have_text(name)


def test_records_that_look_like_messages_keep_all_their_fields(page, show):
    show(returning([{"role": "admin", "content": "Hello", "salary": 90_000}]), step=1)

    expect(part(page, "Result").locator(".message")).to_contain_text("salary90000")
    page.get_by_role("button", name="As recorded").click()
    expect(part(page, "Result").locator(".key")).to_contain_text(["role", "content", "salary"])


def test_a_history_with_an_unknown_item_is_still_a_conversation(page, show):
    with tracebus.session() as run:
        tracebus.update_memory(
            [{"role": "user", "content": "Hi"}, {"type": "compaction", "id": "c"}]
        )
    show(run)

    expect(part(page, "Latest memory").locator(".message")).to_contain_text(["Hi", "compaction"])


def test_every_update_of_the_memory_can_be_reached(page, show):
    with tracebus.session() as run:
        for state in ("first", "second"):
            tracebus.update_memory({"state": state})
        tracebus.tool("work")(int)()
        tracebus.update_memory({"state": "after the last step"})
    show(run)

    expect(part(page, "Latest memory")).to_contain_text("after the last step")
    page.get_by_role("searchbox").fill("first")
    expect(part(page, "Found in memory").locator("mark")).to_have_text("first")
    page.get_by_role("searchbox").fill("")
    page.get_by_role("treeitem").click()
    page.get_by_role("tab", name="Memory").click()
    expect(part(page, "Changed before this step").locator(".new")).to_have_text(["second", "first"])


def test_the_memory_of_a_running_step_keeps_up(page, visit):
    with tracebus.session() as run, tracebus.step("act"):
        visit(f"runs/{run.id}/steps/1")
        page.get_by_role("tab", name="Memory").click()
        for state in ("early", "late"):
            tracebus.update_memory([state])
            expect(part(page, "Memory now")).to_contain_text(state)


def test_a_step_shows_that_it_is_loading_and_loads_again_after_an_outage(page, visit, console):
    visit(f"runs/{book_trip().id}/steps/8")
    expect(page.locator(".error")).to_be_visible()

    held = []
    page.route("**/api/step?*", lambda route: held.append(route))
    page.keyboard.press("k")
    expect(page.locator(".step .content")).to_have_text("Loading…")
    eventually(lambda: page.wait_for_timeout(5) or held)  # Playwright calls routes as it waits.
    held[0].abort()
    expect(page.locator(".step .content")).to_contain_text("cannot be reached")
    page.unroute("**/api/step?*")
    expect(part(page, "Output")).to_contain_text("umbrella")
    console[:] = [entry for entry in console if "net::ERR_" not in entry]


def test_a_server_that_hangs_does_not_look_live(page, visit):
    visit(f"runs/{book_trip().id}")
    expect(page.get_by_role("treeitem")).to_have_count(8)
    held = []
    page.route("**/api/run?*", lambda route: held.append(route))

    expect(page.get_by_role("alert")).to_contain_text("does not answer", timeout=20_000)
    page.unroute_all(behavior="ignoreErrors")


def test_a_folder_above_the_runs_says_where_they_are(page, serve):
    order()
    page.goto(serve(".").url)
    expect(page.locator(".empty pre")).to_have_text(f"tracebus view {Path('traces').resolve()}")


def test_a_token_survives_stray_punctuation_reaches_new_tabs_and_can_be_wrong(page, serve, console):
    run, server = order(), serve(token="open-sesame")
    page.goto(f"{server.url}/#token=wrong")
    expect(page.get_by_text("That token is wrong")).to_be_visible()
    page.goto(f"{server.url}/#token=open-sesame),”")
    expect(listed(page)).to_have_text([run.id])

    tab = page.context.new_page()
    tab.goto(server.url)
    expect(listed(tab)).to_have_text([run.id])
    console[:] = [entry for entry in console if "status of 401" not in entry]


def test_a_difference_in_memory_that_stays_is_in_the_outcome(page, visit):
    def agent(plan):
        with tracebus.session() as run:
            tracebus.update_memory({"plan": plan})
            tracebus.tool("work")(int)()
        return run.id

    visit(f"diff/{agent('walk')}/{agent('drive')}")
    page.get_by_role("button", name="Outcome").click()
    expect(page.locator(".panel mark")).to_have_text(["walk", "drive"])


def test_a_comparison_claims_no_saving_from_tokens_that_were_not_reported(page, visit):
    def agent(result):
        with tracebus.session() as run:
            tracebus.llm_wrapper("ask")(lambda: result)()
        return run.id

    visit(f"diff/{agent(reply('a'))}/{agent('a')}")
    expect(page.locator(".facts div", has_text="tokens").locator(".delta")).to_have_text(
        "change unknown"
    )
    expect(page.locator(".notices")).to_contain_text("reported no tokens")


@pytest.mark.parametrize(
    ("old", "new", "selector", "shown"),
    [
        (1, "1", ".old .number, .new .string", ["1", "1"]),
        ("line", "line\n", "mark", ["↵"]),
        ("word " * 20_000 + "old", "word " * 20_000 + "new", "mark", ["old", "new"]),
        ("วันนี้อากาศดีมาก", "วันนี้อากาศแย่มาก", "mark", ["ดี", "แย่"]),
    ],
    ids=["type", "line break", "long", "Thai"],
)
def test_a_small_difference_can_be_seen(page, visit, old, new, selector, shown):
    visit(f"diff/{returning(old).id}/{returning(new).id}")
    expect(page.locator(".change").locator(selector)).to_have_text(shown)


def test_a_narrow_comparison_shows_both_statuses_and_its_warnings(page, visit):
    with contextlib.suppress(KeyError), tracebus.session() as failed:
        tracebus.tool("give")(lambda: {"password": "hunter2"})()
        raise KeyError("outside any step")
    page.set_viewport_size({"width": 400, "height": 800})
    visit(f"diff/{returning({'password': 'hunter2'}).id}/{failed.id}")

    expect(page.locator(".heading h2")).to_have_text("The runs end differently")
    for shown in (".head .status >> nth=0", ".head .status >> nth=1", ".notice"):
        expect(page.locator(shown)).to_be_in_viewport()


def test_a_search_shows_its_hit_however_deep_it_lies(page, show):
    rows = [{"note": "plain " * 400 + "needle" * (number == 437)} for number in range(600)]
    with tracebus.session() as run:
        tracebus.tool("first")(lambda: "hay")()
        tracebus.tool("second")(lambda: {"rows": rows})()
        with contextlib.suppress(ZeroDivisionError):
            tracebus.tool("third")(lambda: 1 / 0)()
    show(run)

    for text, name in (("hay", "first"), ("needle", "second"), ("most recent call", "third")):
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")
        expect(selected(page).locator(".name")).to_have_text(name)
        expect(page.locator("mark.hit")).to_have_text(text)
        expect(page.locator("mark.hit")).to_be_in_viewport()


def test_the_list_is_searched_in_all_that_was_recorded(page, visit):
    wanted = returning(1, metadata={"notes": "x" * 900 + " needle"})
    with tracebus.session() as running:
        visit()
        expect(listed(page)).to_have_count(2)
        page.get_by_role("searchbox").fill("running")
        expect(listed(page)).to_have_text([running.id])
    page.get_by_role("searchbox").fill("needle")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(wanted.id)


def test_the_overview_sums_quick_calls_and_a_folded_step_sums_its_cost(page, show):
    with tracebus.session() as run:
        with tracebus.step("act", name="all"):
            for _ in range(30):
                tracebus.tool("quick")(lambda: time.sleep(0.005))()
            ask([]), ask([])
        time.sleep(0.02)
    show(run)

    expect(page.locator(".ranking").first).to_contain_text(re.compile(r"quick.*in 30 calls"))
    expect(page.locator(".ranking").first).to_contain_text("Outside any step")
    page.locator(".twisty").click()
    expect(page.get_by_role("treeitem")).to_contain_text(re.compile(r"\$0.00049.*254"))


def test_a_long_name_is_whole_in_the_panel_and_cannot_be_reversed(page, show):
    name = "mcp__github__create_pull_request_review_comment_with_a_long_tail"
    show(returning(1, f"{name}\u202egpj.exe"), step=1)

    title = page.locator(".step h2")
    expect(title).to_have_text(rf"{name}\u202egpj.exe")
    assert title.evaluate("element => element.scrollWidth <= element.clientWidth")
    expect(page.locator(".row .name")).to_have_attribute("title", re.compile(name))


def test_the_list_keeps_its_place_its_filters_and_its_keys(page, visit):
    first = order()
    for number in range(150):
        shutil.copytree(first.path, f"traces/run_{number:03}")
    visit()
    page.get_by_role("button", name="success").click()
    expect(page.locator(".rows")).to_be_focused()
    page.keyboard.press("End")
    expect(page.locator(".row[aria-selected=true]")).to_be_in_viewport()
    last = page.locator(".row").last.get_attribute("id")

    order()
    expect(page.locator("footer")).to_contain_text("152 runs")
    expect(page.locator(f"#{last}")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.get_by_role("treeitem")).to_have_count(3)
    page.keyboard.press("u")
    expect(page.get_by_role("button", name="success")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(f"#{last}")).to_be_in_viewport()


def test_ids_are_offered_one_by_one_in_any_spelling(page, visit):
    first, second = (returning({"requestId": n, "customer_id": n}) for n in "ab")
    visit(f"diff/{first.id}/{second.id}")
    page.get_by_role("link", name="Leave out requestId").click()
    expect(page.locator(".change code")).to_have_text(["output.customer_id"])
    expect(page.locator(".heading h2")).to_have_text("Steps: 1 changed")


def test_a_moved_step_is_marked(page, visit):
    def agent(names):
        with tracebus.session() as run:
            for name in names:
                tracebus.tool(name)(time.sleep)(0.002)
        return run.id

    visit(f"diff/{agent('abc')}/{agent('bca')}")
    expect(page.locator("[data-kind=moved] .sign")).to_have_text("↕")


def test_a_tiny_cost_stands_apart_from_the_tokens_and_its_change_is_shown(page, visit):
    def agent(tokens):
        answer = reply("a") | {"usage": {"prompt_tokens": tokens, "completion_tokens": 1}}
        with tracebus.session() as run:
            tracebus.llm_wrapper("ask")(lambda: answer)()
        return run.id

    visit(f"diff/{agent(1000)}/{agent(1001)}")
    change = page.locator(".facts div", has_text="cost").locator(".delta")
    expect(change).to_have_text("+$0.00000015")
    visit()
    expect(page.locator(".row .cell-cost").first).to_have_css("padding-left", "10px")


def test_cache_writes_are_shown(page, show):
    usage = {"input_tokens": 5, "output_tokens": 2, "cache_creation_input_tokens": 700}
    message = {"type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    with tracebus.session() as run:
        tracebus.llm_wrapper("ask")(lambda: message)()
    show(run, step=1)
    expect(page.locator(".step .facts")).to_contain_text("700 written to the cache")


def test_the_agent_stays_in_a_smaller_list_and_the_tree_shows_its_focus(page, visit):
    order(agent_version="v7")
    page.set_viewport_size({"width": 960, "height": 800})
    visit()
    expect(page.locator(".row .cell-agent").get_by_text("v7")).to_be_visible()
    listed(page).click()
    page.get_by_role("searchbox", name="Search steps and values").press("Escape")
    expect(page.get_by_role("tree")).to_have_css("outline-style", "solid")


def test_a_program_has_its_name_and_a_timeline_without_its_lead_in(page, visit):
    source = """
        import time, tracebus
        time.sleep(3)
        tracebus.tool("work")(lambda: time.sleep(0.1))()
    """
    cli("record", "--", *program(source))
    (recorded,) = folders()
    visit(f"runs/{recorded.path.name}")
    expect(page.locator(".heading .hint")).to_have_text("program.py")
    expect(page.locator(".command")).to_have_count(2)
    bar, track = (page.locator(name).bounding_box() for name in (".bar", ".track"))
    assert abs(bar["x"] - track["x"]) < 2
    assert "outside any step" in cli("analyze").stdout

    (replayed,) = json.loads(cli("replay", "--json").stdout)["runs"]
    visit(f"runs/{Path(replayed).name}")
    expect(page.locator(".notices")).to_contain_text("A replay of")
    expect(part(page, "Command")).to_be_visible()
    expect(page.locator(".command")).to_have_count(0)  # They would be refused.
    assert re.search(r"(?m)^time .* unknown$", cli("diff", recorded.path, replayed).stdout)
