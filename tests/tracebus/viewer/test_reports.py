"""The exported files as text. test_run_page.py opens the HTML one in a browser."""

import re
import socket
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from recorded import eventually
from viewer_runs import HOSTILE, Puppet, book_trip, deep_run, hostile_run

import acp
from tracebus.store import RunFolderError, load_run
from tracebus.viewer import _html as html, markdown_report


def markdown_of(run):
    return markdown_report(load_run(run.path))


def tags_of(run):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(html.html_report(load_run(run.path)).decode())
    return tags


def test_hostile_text_adds_no_element_to_the_html():
    tags = tags_of(hostile_run())

    assert tags == tags_of(book_trip())
    assert tags.count("script") == 2


def test_the_html_does_not_say_where_it_was_recorded(monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "gethostname", lambda: "private-laptop")
    run = load_run(book_trip().path)
    report = html.html_report(run).decode()

    assert run.meta["host"] == "private-laptop"
    assert "private-laptop" not in report
    assert str(tmp_path) not in report


def test_a_run_too_large_for_one_file_is_refused(monkeypatch):
    monkeypatch.setattr(html, "MAX_DATA_BYTES", 5000)

    with pytest.raises(RunFolderError, match="tracebus view"):
        html.html_report(load_run(book_trip().path))


def test_the_markdown_tells_what_happened():
    run = book_trip()
    report = re.sub(r"[\d.]+ m?s\b", "TIME", markdown_of(run))

    assert report.startswith(
        f"# Run `{run.id}`\n\n- Status: `failure`, with `PermissionError: the card was declined`\n"
    )
    for expected in (
        "- Work: 8 steps in TIME\n- Usage: 2,000 tokens in, 200 out; cost $0.00042\n",
        "- **critical** `The failure began at #8 tool pay",
        '## `#8 tool pay`: `failure`\n\n```text\ninput: {"amount": 420, "account": 12345678901',
        "Traceback (most recent call last):\n",
        '    #4 retry weather  TIME\n      in: {"city": "Oslo"}\n      error: TimeoutError: no',
        '    out: {"text": "Book the Oslo trip and bring an umbrella."}\n',
    ):
        assert expected in report
    assert len(report) < 3000


def test_hostile_text_stays_inside_markdown_code():
    report = markdown_of(hostile_run())
    blocks = MarkdownIt().parse(report)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]

    holders = {t.type for t in tokens if re.search(r"script|x\.png|# heading", t.content)}
    assert holders == {"inline", "code_inline", "fence"}
    assert all(line.isprintable() for line in report.split("\n"))


def test_a_long_run_s_markdown_keeps_its_failures_and_fits_an_issue():
    text = HOSTILE * 100
    with acp.session(text, text) as run:
        for number in range(400):
            with acp.step("tool", {"page": text}, name=f"{number} {text}") as step:
                step.set_output("page", text)
                step.set_status("failure" if number % 10 == 5 else "success")
    report = markdown_of(run)

    assert len(report) < 65_536
    for expected in "\n#1 tool", "\n#96 tool", "\n#400 tool", "steps left out", "and 30 more":
        assert expected in report
    assert "#2000 act level 1999" in markdown_of(deep_run(2000))


def test_a_killed_run_s_markdown_says_where_it_stopped():
    with Puppet() as agent:
        agent.open("download")
        eventually(lambda: list(load_run(f"traces/{agent.id}").steps()))

    report = markdown_report(load_run(f"traces/{agent.id}"))

    assert "- Status: `killed`" in report
    assert "## `#1 tool download`: `unfinished`" in report
