"""In Chromium: what is new in a call, replays, labels, and the pages over many runs."""

import re

import pytest
from many_runs import handle, order
from playwright.sync_api import expect
from sample_agent import ask
from starlette.testclient import TestClient

import tracebus
from tracebus.viewer import create_app


def part(page, title):
    return page.get_by_role("region", name=title, exact=True)


def said(role, text):
    return {"role": role, "content": text}


def test_a_model_step_opens_on_what_is_new_and_what_was_dropped_cut_or_edited(page, show):
    start = [said("system", "Be brief."), said("user", "old question"), said("assistant", "kept")]
    with tracebus.session() as run:
        ask([*start, said("tool", "a long result " * 9), said("user", "also kept")])
        rest = [said("tool", "a long result..."), said("user", "also kept"), said("user", "news")]
        ask([said("system", "Be kind."), start[2], *rest])
    show(run, step=2)

    messages = part(page, "Input").locator(".message")
    expect(messages).to_have_text(
        [re.compile(t) for t in ("edited.*Be kind", "cut short", "newnews")]
    )
    expect(page.locator(".dropped")).to_have_text("1 message dropped since #1user old question")
    page.get_by_role("button", name="1 earlier message").first.click()
    expect(messages.nth(1)).to_contain_text("kept")
    part(page, "Context over the run").get_by_role("link", name="#1: 120 tokens in").click()
    expect(messages).to_have_count(5)


@pytest.mark.parametrize("key", ["system", "system_prompt"])
def test_a_changed_system_prompt_beside_the_messages_stands_out(page, show, key):
    chat = tracebus.llm_wrapper("chat")(lambda messages, system="", system_prompt="": "Hello.")
    with tracebus.session() as run:
        chat([said("user", "Hi")], **{key: "Be brief."})
        chat([said("user", "Hi"), said("user", "news")], **{key: "Be kind."})
    show(run, step=2)
    expect(part(page, "Input").locator(".message").first).to_have_text(re.compile("edited.*kind"))


def test_a_run_shows_its_ends_and_commands_to_copy(page, show):
    run = order("A-7")
    show(run)

    expect(part(page, "Run's input")).to_contain_text("A-7")
    expect(part(page, "Run's output")).to_contain_text("2.5")
    words = f"{run.id} '--call=many_runs:handle.<locals>.answer'"
    commands = [f"tracebus replay {words}", f"tracebus keep {words} --name NAME"]
    expect(page.locator(".command code")).to_have_text(commands)
    page.get_by_role("treeitem").last.click()
    expect(page.locator(".command code")).to_have_text(f"tracebus replay {words} --live-from 3")


@pytest.mark.parametrize(
    ("options", "marks"),
    [({"on_miss": "nearest"}, ["drifted"] * 2), ({"on_miss": "live"}, ["live"] * 2)],
)
def test_a_replay_links_to_its_origin_and_marks_what_was_not_as_recorded(
    page, visit, options, marks
):
    origin = order("A-1")
    with tracebus.replay(origin.path, **options) as replay:
        handle("A-2", False)
    visit(f"runs/{replay.id}")

    expect(page.locator(".tag.part")).to_have_text(marks)
    page.get_by_role("link", name=origin.id).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(origin.id)


def test_each_figure_over_many_runs_leads_to_its_runs(page, visit):
    old, failed = order(days_ago=2), order(fails=True)
    order()

    for title, link, expected in [
        ("By tool", "1 (100%)", failed),
        ("Failures by cause", "is sold out", failed),
        ("Cost by day", re.compile(r": \$0.000245"), old),
    ]:
        visit("stats")
        part(page, title).get_by_role("link", name=link).click()
        expect(page.locator(".row .cell-id a")).to_have_text([expected.id])


def test_two_versions_are_a_table_of_cases_that_open_their_diff(page, visit):
    for version in ("v1", "v2"):
        order("steady", agent_version=version)
        order("shaky", agent_version=version, fails=version == "v2")
    visit("versions")

    expect(page.locator(".case .status")).to_have_text(["regressed", "same"])
    page.locator(".case").first.click()
    expect(page.locator(".panel h2")).to_have_text("reserve")


def test_a_run_is_labelled_from_the_keyboard(page, visit):
    run = order()
    visit(f"runs/{run.id}")
    expect(page.get_by_role("treeitem")).to_have_count(3)

    page.keyboard.press("b")
    page.keyboard.type("forgot the tax")
    page.keyboard.press("Enter")

    expect(page.locator(".label-tag")).to_have_text("badforgot the tax")
    assert tracebus.load_run(run.path).labels == {"good": False}
    page.keyboard.press("u")
    expect(page.locator(".row .label-tag")).to_have_text("bad")


@pytest.mark.parametrize(
    ("options", "headers", "status"),
    [
        ({}, {}, 200),
        ({"token": "t"}, {"Authorization": "Bearer t"}, 200),
        ({"token": "t"}, {}, 401),
        ({"read_only": True}, {}, 403),
        ({}, {"Content-Type": "text/plain"}, 403),
        ({}, {"Origin": "http://127.0.0.1:9"}, 403),
        ({}, {"Origin": "null"}, 403),
        ({}, {"Sec-Fetch-Site": "same-site"}, 403),
        ({}, {"Host": "rebound.example"}, 400),
    ],
)
def test_only_the_viewers_own_page_can_label(options, headers, status):
    run = order()
    client = TestClient(create_app(run.path.parent, **options), base_url="http://127.0.0.1")

    answer = client.post("/api/label", json={"run": run.id, "good": True}, headers=headers)

    assert answer.status_code == status
    assert tracebus.load_run(run.path).labels == ({"good": True} if status == 200 else {})
