"""A run's page in Chromium. What takes `show` is tested both served and as an exported file."""

import json
import re

import pytest
from long_chats import chat
from playwright.sync_api import expect
from viewer_runs import HOSTILE, Puppet, book_trip, deep_run, hostile_run, many_steps

import acp
from tracebus.store import load_run

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
TRIP = ["plan", "ask", "research", "weather", "weather", "read", "ask", "pay"]


def names(page):
    return page.locator(".row .name")


def selected(page):
    return page.get_by_role("treeitem", selected=True)


def part(page, title):
    return page.get_by_role("region", name=title, exact=True)


def test_the_tree_stands_beside_a_waterfall_with_the_findings(page, show):
    run = book_trip(pause=0.01)
    show(run)

    expect(names(page)).to_have_text(TRIP)
    rows = page.get_by_role("treeitem")
    assert [int(row.get_attribute("aria-level")) for row in rows.all()] == [1, 2, 2, 3, 3, 3, 2, 2]
    expect(page.locator(".verdict")).to_have_text(["failure", "retry", "failure"])
    expect(page.locator(".heading")).to_contain_text("Steps8Tokens2,200Cost$0.00042")

    stored = load_run(run.path)
    track = page.locator(".track").first.bounding_box()
    scale = track["width"] / stored.duration_ms
    for step in stored.steps():
        bar = page.locator(f"#row-{step.step_id} .bar").bounding_box()
        start = (step.start_time - stored.start_time).total_seconds() * 1000
        assert bar["x"] - track["x"] == pytest.approx(start * scale, abs=3.5)
        assert bar["width"] == pytest.approx(step.duration_ms * scale, abs=3.5)
    colours = page.locator(".bar").evaluate_all(
        "bars => bars.map((bar) => getComputedStyle(bar).backgroundColor)"
    )
    # Failures share a colour, as do the two model calls; each other phase has its own.
    assert [colours.index(colour) for colour in colours] == [0, 1, 2, 3, 4, 5, 1, 0]

    expect(page.locator(".finding")).to_contain_text("The failure began at #8 tool pay")
    expect(part(page, "Costliest")).to_contain_text("#2 ask1,100 tokens$0.00021")
    page.get_by_role("button", name="Fold or unfold all").click()
    expect(names(page)).to_have_text(["plan", "ask", "research", "ask", "pay"])
    page.get_by_role("button", name="First failure").click()
    expect(selected(page)).to_contain_text("pay")
    expect(part(page, "Error")).to_contain_text(re.compile(r"Traceback.*line \d+, in pay", re.S))
    expect(part(page, "Arguments")).to_contain_text("1234567890123456789")


def test_search_covers_names_errors_and_values_and_keeps_the_parents(page, show):
    show(book_trip())
    search = page.get_by_role("searchbox")

    for text, found in [
        ("SAUNAS", ["plan", "research", "read"]),
        ("pay", ["plan", "pay"]),
        ("no answer from", ["plan", "research", "weather"]),
        ("step_id", []),
    ]:
        search.fill(text)
        expect(names(page)).to_have_text(found)
    expect(page.get_by_text("No step matches")).to_be_visible()

    search.fill("You plan")
    expect(page.get_by_role("status")).to_have_text("2 of 8 steps")
    for step in 2, 7, 2:
        search.press("Enter")
        expect(selected(page)).to_have_id(f"row-{step}")
    search.fill("")
    page.get_by_role("button", name="retry").click()
    expect(names(page)).to_have_text(["plan", "research", "weather"])


def test_search_finds_letters_that_json_inside_a_string_has_escaped(page, show):
    with acp.session() as run:
        acp.tool("find")(lambda: json.dumps({"city": "Tromsø"}))()
        acp.tool("other")(lambda: "Oslo")()
    show(run)
    page.get_by_role("searchbox").fill("tromsø")
    expect(names(page)).to_have_text(["find"])


def test_a_step_shows_its_conversation_values_and_memory(page, show):
    show(book_trip(), step=7)
    page.get_by_role("button", name="2 earlier messages").click()
    expect(page.locator(".message")).to_have_text(
        [
            "systemYou plan trips.",
            "userPlan a weekend in Oslo for two, by train.",
            "assistantnewLet me look at the weather.callsweathercall_1cityOslo",
            "toolcall_1newday1skydrizzle",
            "assistantBook the Oslo trip and bring an umbrella.",
        ]
    )
    expect(part(page, "Input")).to_contain_text("temperature0.2")

    page.locator("#row-5").click()
    last_day = part(page, "Result").locator("details details").last
    expect(last_day.locator(".member")).to_have_count(0)
    last_day.locator("summary").click()
    expect(last_day.locator(".member")).to_have_text(["day30", "skydrizzle"])
    part(page, "Result").locator("summary").first.click()
    expect(last_day).to_be_hidden()

    page.get_by_role("tab", name="Memory").click()
    expect(part(page, "Memory at this step").locator(".json")).to_have_text("cityOslonotes[]")
    page.locator("#row-6").click()
    expect(part(page, "Changed while this step ran")).to_contain_text("notes[0]addedpack boots")
    page.locator("#row-8").click()
    expect(part(page, "Changed before this step")).to_contain_text("notes[0]addedpack boots")
    expect(part(page, "Changed while this step ran")).to_have_count(0)
    page.get_by_role("tab", name="JSON").click()
    expect(part(page, "Record")).to_contain_text("parent_id1")


def test_large_values_load_on_demand(page, show):
    with acp.session() as run:
        acp.update_memory({"notes": "remember " * 50_000, "last": "the last note"})
        with acp.step("tool", name="download") as step:
            step.set_output("page", "lorem ipsum " * 200_000)
            step.set_output("rows", list(range(1000)))
            step.set_output("footer", "the very end")
    show(run, step=1)

    expect(part(page, "Result")).to_contain_text("lorem ipsum")
    assert len(page.locator("main").inner_html()) < 20_000
    page.get_by_role("button", name="Load all 2.4 MB").click()
    expect(part(page, "Result")).to_contain_text("the very end")
    page.locator("summary", has_text="1,000 items").click()
    page.get_by_role("button", name="Show more (900 left)").click()
    expect(part(page, "Result").locator(".number")).to_have_count(200)
    page.get_by_role("tab", name="Memory").click()
    page.get_by_role("button", name="Load all 450 kB").click()
    expect(part(page, "Memory at this step")).to_contain_text("the last note")
    page.get_by_role("searchbox").fill("very end")
    expect(page.get_by_role("status")).to_have_text("1 of 1 step")


def test_recorded_text_stays_text(page, show):
    show(hostile_run())
    expect(page.locator(".finding").first).to_contain_text("</script><script>")

    def is_harmless():
        assert page.locator("main :is(script, img)").count() == 0
        assert page.evaluate("window.hijacked") is None

    is_harmless()
    assert names(page).all_text_contents() == [HOSTILE.replace("\u202e", r"\u202e")] * 2
    page.keyboard.press("j")
    expect(page.locator(".prose")).to_have_count(2)
    assert page.locator(".prose").all_text_contents() == [HOSTILE.replace("\u202e", r"\u202e")] * 2
    is_harmless()
    for key, shown in ("j", "Error"), ("2", "Changed before this step"), ("3", "Record"):
        page.keyboard.press(key)
        expect(part(page, shown)).to_contain_text("<img src=x onerror=")
        is_harmless()


def test_the_policy_refuses_markup_even_from_the_page_s_own_code(page, show, console):
    show(book_trip())
    refused = page.evaluate(
        "() => { try { document.body.innerHTML = '<b>x</b>' } catch (error) { return error.name } }"
    )

    assert refused == "TypeError"
    console[:] = [entry for entry in console if "TrustedHTML" not in entry]


def test_the_keyboard_walks_the_tree_and_each_step_has_a_link(page, visit):
    run = book_trip()
    visit(f"runs/{run.id}")
    expect(names(page)).to_have_text(TRIP)

    for key, step, shown in [
        ("ArrowDown", 1, 8),
        ("j", 2, 8),
        ("j", 3, 8),
        ("ArrowLeft", 3, 5),
        ("j", 7, 5),
        ("k", 3, 5),
        ("ArrowRight", 3, 8),
        ("ArrowRight", 4, 8),
        ("h", 3, 8),
        ("f", 8, 8),
        ("Home", 1, 8),
        ("End", 8, 8),
    ]:
        page.keyboard.press(key)
        expect(selected(page)).to_have_id(f"row-{step}")
        expect(names(page)).to_have_count(shown)
        assert page.url.endswith(f"#/runs/{run.id}/steps/{step}")

    page.keyboard.press("z")
    bar, track = (selected(page).locator(name).bounding_box() for name in (".bar", ".track"))
    assert bar["width"] == pytest.approx(track["width"], abs=2)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy a link").click()
    expect(page.locator(".step .title .icon-check")).to_be_visible()
    link = page.evaluate("navigator.clipboard.readText()")
    page.keyboard.press("Escape")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()

    page.goto(link)
    expect(page.locator(".step h2")).to_have_text("pay")
    visit(f"runs/{run.id}/steps/99")
    expect(page.locator(".panel")).to_contain_text("This run has no step 99.")


def test_each_provider_s_messages_become_a_conversation(page, visit):
    image = {"type": "base64", "media_type": "image/gif", "data": PIXEL}
    anthropic = [
        {"role": "user", "content": [{"type": "image", "source": image}, {"type": "odd"}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hmm."},
                {"type": "tool_use", "id": "t1", "name": "add", "input": {"a": 1}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "2"}]},
    ]
    gemini = [
        {"role": "model", "parts": [{"text": None, "function_call": {"name": "f", "args": {}}}]},
        {"role": "user", "parts": [{"function_response": {"name": "f", "response": {"b": 2}}}]},
    ]
    responses = [
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"a": 1}'},
        {"type": "function_call_output", "call_id": "c", "output": "ok"},
    ]
    cases = [
        (
            {"system": "Be brief.", "messages": anthropic},
            [
                "systemBe brief.",
                "usertypeodd",
                "assistantthinkingHmm.callsaddt1a1",
                "userresult oft12",
            ],
        ),
        ({"contents": gemini}, ["assistantcallsf{}", "userresult offb2"]),
        ({"input": responses}, ["assistantcallsfca1", "toolcok"]),
        (
            {"history": [{"type": "human", "content": "Hi"}, ["ai", "Yo"]]},
            ["userHi", "assistantYo"],
        ),
        ({"prompt": "Just text"}, ["userJust text"]),
        ({"staff": [{"role": "cook", "age": 3}]}, []),
    ]
    long = [{"role": "user", "content": f"turn {number}"} for number in range(50)]
    with acp.session() as run:
        for given in [*(given for given, _ in cases), {"messages": long}]:
            with acp.step("reason", given):
                pass

    for step, (_, messages) in enumerate(cases, 1):
        visit(f"runs/{run.id}/steps/{step}")
        expect(page.locator(".message")).to_have_text(messages)
        expect(page.locator(".message img")).to_have_count(int(step == 1))
    page.keyboard.press("End")
    page.get_by_role("button", name="37 earlier messages").click()
    expect(page.locator(".prose")).to_have_text([message["content"] for message in long])


def test_a_live_run_grows_and_a_killed_one_shows_where_it_stopped(page, visit):
    with Puppet() as agent:
        visit(f"runs/{agent.id}")
        expect(page.get_by_text("Waiting for the first step")).to_be_visible()
        agent.open("crawl")
        agent.open("first page")
        expect(page.locator(".row .verdict")).to_have_text(["running", "running"])
        page.locator("#row-2").click()
        expect(page.locator(".panel")).to_contain_text("This step is still running.")

        agent.close()
        expect(part(page, "Result")).to_contain_text("all done")
        expect(selected(page)).to_have_attribute("data-status", "success")
        agent.open("second page")
        expect(names(page)).to_have_text(["crawl", "first page", "second page"])
        agent.kill()

    expect(page.locator(".heading .status")).to_have_text("killed")
    expect(page.locator(".row .verdict")).to_have_text(["unfinished", "unfinished"])
    expect(page.locator(".notices")).to_contain_text("It stopped in #3 second page.")
    page.locator(".notices a").click()
    expect(part(page, "Arguments")).to_contain_text("second page")


def test_a_long_run_keeps_only_the_rows_in_sight(page, visit):
    run = many_steps(5000)
    visit(f"runs/{run.id}/steps/2501")

    expect(selected(page)).to_contain_text("batch 25")
    expect(selected(page)).to_be_in_viewport()
    page.locator(".rows").evaluate("rows => rows.scrollTop = rows.scrollHeight")
    expect(page.locator("#row-5000")).to_be_in_viewport()
    assert page.get_by_role("treeitem").count() < 40


def test_a_tree_may_be_thousands_of_steps_deep(page, visit):
    run = deep_run(3000)
    visit(f"runs/{run.id}/steps/3000")

    expect(selected(page)).to_have_attribute("aria-level", "3000")
    expect(selected(page).locator(".name")).to_be_in_viewport(ratio=1)
    expect(page.locator(".step h2")).to_have_text("level 2999")


def test_damage_inside_a_run_is_named_and_the_rest_still_shows(page, visit):
    run = book_trip()
    lines = (run.path / "steps.jsonl").read_text().splitlines()
    lines[1] = "not a step"
    (run.path / "steps.jsonl").write_text("\n".join(lines) + "\n")
    (run.path / "snapshots/snap_002.json").write_text("{")
    visit(f"runs/{run.id}/steps/8")

    expect(names(page)).to_have_count(7)
    expect(page.locator(".notices")).to_contain_text("steps.jsonl has unreadable lines (2)")
    expect(part(page, "Arguments")).to_contain_text("420")
    page.keyboard.press("2")
    expect(part(page, "Memory at this step")).to_contain_text("snap_002.json cannot be read")
    (run.path / "snapshots/snap_002.json").unlink()
    page.keyboard.press("2")
    expect(part(page, "Memory at this step")).to_contain_text("snap_002 is missing")


def test_a_conversation_that_steps_share_shows_whole_and_is_searched(page, show):
    def mention(request):
        request["messages"][-1]["content"] = f"Question {len(request['messages']) // 2}. " * 30
        del request["messages"][2 : 4 * (len(request["messages"]) == 51)]

    with acp.session() as run:
        chat(26, image_bytes=20_000, each_turn=mention)
    show(run, step=20)

    expect(part(page, "Input").locator(".message").last).to_contain_text("Question 20. " * 29)
    page.get_by_role("button", name="39 earlier messages").click()
    expect(part(page, "Input").locator(".message").first).to_have_attribute("data-role", "system")
    page.get_by_role("tab", name="Memory").click()
    expect(part(page, "Changed before this step")).to_contain_text("memory.history[38]")
    page.get_by_role("searchbox").fill("question 1. ")
    expect(page.get_by_role("status")).to_have_text("24 of 26 steps, also in the overview")
