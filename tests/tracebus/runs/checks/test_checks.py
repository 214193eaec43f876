import codecs
import contextlib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sample_agents import (
    DAMAGE,
    SAVED_AS,
    UPSTREAM,
    Boom,
    ask,
    attempts,
    call,
    needs_upstream,
    record,
    resaved,
    retimed,
)

import acp
import tracebus
from tracebus import load_run
from tracebus.analysis import CheckFileError, Subject, read_cases, run_cases

HEAD = "tests:\n  - name: A test\n    assertions:\n"


def booking():
    acp.update_memory({"step": 0})
    ask()
    call("search", city="Paris")
    call("search", city="Rome", open=True)
    call("book", guests=2, day="2026-01-31", time="12:30", country="no")
    acp.update_memory({"cart": {"items": ["soup"], "total": 1}, "status": "paid", "a.txt": None})


@pytest.fixture(scope="module")
def booked(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("booked")):
        return record(booking)


def report(run, text, **options):
    path = Path("tests.yaml")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return run_cases(Subject(run), read_cases(path), **options)


def failure(run, kind, params=""):
    (result,) = report(run, f"{HEAD}      - {{type: {kind}, params: {{{params}}}}}\n").results
    return result.outcomes[0].failure


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("tool_called", "tool: book"),
        ("tool_called", "tool: search, minTimes: 2"),
        ("tool_not_called", "tool: chat"),
        ("max_steps", "count: 4"),
        ("min_steps", "count: 4"),
        ("state_contains", "key: status, value: completed"),
        ("state_contains", "key: status, value: Success"),
        ("state_contains", "key: memory.status, value: paid"),
        ("state_contains", "key: memory.cart, value: {total: 1.0, items: [soup]}"),
        ("state_contains", "key: cart.items.0, value: soup"),
        ("state_contains", "key: memory.cart.items.length, value: 1"),
        ("state_contains", "key: memory.a.txt, value: null"),
        ("state_contains", "key: currentStep, value: 4"),
        ("state_contains", "key: lastOutput, value: ok"),
        ("state_not_contains", "key: status, value: failed"),
        ("state_not_contains", "key: memory.step, value: 0"),
        ("state_not_contains", "key: memory.cart.items.1, value: null"),
        ("step_type_count", "stepType: tool, count: 3"),
        ("step_type_count", "stepType: LLM, count: 1"),
        ("step_type_count", "stepType: error, count: 0"),
        ("step_type_count", "stepType: end, count: 1"),
        ("step_type_count", "stepType: tool, count: 4, operator: lt"),
        ("step_type_count", "stepType: tool, count: 3, operator: lte"),
        ("step_type_count", "stepType: tool, count: 2, operator: gt"),
        ("step_type_count", "stepType: tool, count: 3, operator: gte"),
        ("tool_called_with", "tool: search, args: {city: Rome}"),
        ("tool_called_with", "tool: book, args: {day: 2026-01-31, time: 12:30, country: no}"),
        ("tool_order", "tools: [search, book]"),
        ("tool_order", "tools: [search, search, book]"),
        ("no_failures", ""),
        ("max_tokens", "count: 1_100"),
        ("max_cost", "usd: 35e-4"),
    ],
)
def test_assertions_that_hold(booked, kind, params):
    assert failure(booked, kind, params) is None


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        ("tool_called", "tool: pay", "1 call of 'pay', but the run called only search, book"),
        ("tool_called", "tool: pay, minTimes: 0", "expected at least 1 call"),
        ("tool_called", "tool: search, minTimes: 3", "3 calls of 'search', but found 2"),
        ("tool_not_called", "tool: book", "no call of 'book', but found #4 tool book"),
        ("tool_not_called", "tool: Book", "found #4 tool book"),
        ("max_steps", "count: 3", "expected at most 3 steps, but found 4"),
        ("min_steps", "count: 5", "expected at least 5 steps, but found 4"),
        ("state_contains", "key: status, value: failed", 'be "failed", but it is "completed"'),
        ("state_contains", "key: cart.items, value: soup", 'but it is ["soup"]'),
        ("state_contains", "key: cart.total, value: true", "to be true, but it is 1"),
        ("state_contains", "key: cart.tip, value: null", "the final state has no such key"),
        ("state_not_contains", "key: status, value: success", 'not to be "completed", but it is'),
        ("step_type_count", "stepType: tool, count: 2", "exactly 2 tool steps, but found 3"),
        ("step_type_count", "stepType: tool, count: 3, operator: lt", "fewer than 3"),
        ("step_type_count", "stepType: tool, count: 2, operator: lte", "at most 2"),
        ("step_type_count", "stepType: tool, count: 3, operator: gt", "more than 3"),
        ("step_type_count", "stepType: tool, count: 4, operator: gte", "at least 4"),
        ("tool_called_with", "tool: book, args: {guests: 3}", "found):\n  guests: 3 -> 2"),
        ("tool_called_with", "tool: book, args: {seat: null}", "\n  seat: missing"),
        ("tool_called_with", "tool: search, args: {city: Oslo, open: true}", "nearest is #3"),
        ("tool_called_with", "tool: pay, args: {sum: 1}", "called only search, book"),
        ("tool_order", "tools: [book, search]", "no call of 'search' follows #4 tool book"),
        ("tool_order", "tools: [book, book]", "no call of 'book' follows #4"),
        ("tool_order", "tools: [search, pay]", "'pay' was never called"),
        ("max_tokens", "count: 1099", "at most 1,099 tokens, but found 1,100"),
        ("max_cost", "usd: 0.003", "at most $0.003, but it is $0.0035"),
    ],
)
def test_assertions_that_fail_say_what_was_found(booked, kind, params, message):
    assert message in failure(booked, kind, params)


def test_the_time_budget():
    run = retimed(record(call, "slow"), slow=(0, 2.5))
    assert failure(run, "max_duration", "seconds: 2.5") is None
    assert failure(run, "max_duration", "seconds: 2").endswith("at most 2 s, but it took 2.50 s")


def test_a_retried_call_is_one_call_and_no_failure():
    run = record(attempts, "get", 1)
    assert failure(run, "no_failures") is None
    assert "found 1" in failure(run, "tool_called", "tool: get, minTimes: 2")
    assert failure(run, "step_type_count", "stepType: retry, count: 1") is None


def test_a_handled_failure_is_a_call_and_a_failure():
    def agent():
        with contextlib.suppress(Boom):
            call("pay", Boom("declined"))

    run = record(agent)
    assert failure(run, "tool_called", "tool: pay") is None
    assert failure(run, "step_type_count", "stepType: error, count: 1") is None
    assert failure(run, "no_failures").endswith("1 step failed\n  #1 tool pay: Boom: declined")


def test_a_run_that_failed_outside_any_step_has_a_failure():
    def agent():
        raise Boom("early")

    assert failure(record(agent), "no_failures").endswith("the run failed\n  Boom: early")


def test_a_budget_is_never_met_by_what_is_unknown():
    unpriced, unmetered = record(lambda: ask(model="mine")), record(lambda: ask(tokens=None))
    assert "no price for 'mine'" in failure(unpriced, "max_cost", "usd: 100")
    assert "#1 reason chat reported no tokens" in failure(unmetered, "max_cost", "usd: 100")
    assert "#1 reason chat reported no tokens" in failure(unmetered, "max_tokens", "count: 100")


def test_a_model_call_whose_reply_was_not_kept_has_unknown_tokens():
    run = record(tracebus.llm_wrapper("chat", capture_output=False)(lambda: "a reply"))
    assert "#1 reason chat reported no tokens" in failure(run, "max_tokens", "count: 100")


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_incomplete_run_fails_unless_that_is_allowed(booked, damage):
    run, text = damage(booked), HEAD + "      - type: no_failures\n"
    assert [result.name for result in report(run, text).failed] == ["The recording is complete"]
    allowed = report(run, text, allow_incomplete=True)
    assert (allowed.failed, bool(allowed.gaps)) == ([], True)


@pytest.mark.parametrize(
    ("assertions", "line", "message"),
    [
        ("- type: tool_caled", 4, "not a known assertion type. Did you mean 'tool_called'?"),
        ("- type: No_Failures", 4, "Did you mean 'no_failures'?"),
        ("- type: custom", 4, "checks nothing"),
        ("- type: no_failures\n  prams: {}", 5, "Did you mean 'params'?"),
        ("- type: no_failures\n  params:\n    tool: x", 6, "It takes none."),
        ("- type: tool_called\n  params:\n    tool: x\n    min_times: 2", 7, "mean 'minTimes'?"),
        ("- type: tool_called", 4, "needs the parameter 'tool'"),
        ("- type: state_not_contains\n  params: {key: a}", 4, "needs the parameter 'value'"),
        ("- params: {count: 1}", 4, "needs the key 'type'"),
        ("- no_failures", 4, "must be a mapping with 'type'"),
        ("- type: max_steps\n  params: 8", 5, "params must be a mapping"),
        ("- type: max_steps\n  params:\n    count: '8'", 6, 'a whole number, 0 or more, not "8"'),
        ("- type: max_steps\n  params: {count: true}", 5, "a whole number"),
        ("- type: max_steps\n  params: {count: 010}", 5, "a whole number"),
        ("- type: min_steps\n  params: {count: -1}", 5, "0 or more, not -1"),
        ("- type: max_cost\n  params: {usd: $5}", 5, "with no unit"),
        ("- type: max_cost\n  params: {usd: !!float .nan}", 5, "a number"),
        ("- type: tool_not_called\n  params: {tool: }", 5, "must be a name, not null"),
        ("- type: tool_order\n  params: {tools: []}", 5, "one or more names"),
        ("- type: tool_called_with\n  params: {tool: a, args: {}}", 5, "one or more argument"),
        ("- type: step_type_count\n  params: {stepType: tools, count: 0}", 5, "not 'tools'"),
        ("- type: step_type_count\n  params: {stepType: tool, count: 0, operator: ne}", 5, "'ne'"),
        ("- type: state_not_contains\n  params: {key: status, value: done}", 5, "memory.status"),
        ("- type: no_failures\n  type: max_steps", 5, "the key 'type' appears twice"),
        ("- type: !!python/name:os.system", 4, "could not determine a constructor"),
        ("- type: no_failures\n\tparams: {}", 5, "Indent with spaces."),
        ("- type:\xa0no_failures\n  params: {}", 5, "no-break spaces"),
        ("- &loop [*loop]", 4, "an alias refers to a value that holds it"),
        ("- " + "[" * 5000, 4, "more than 100 levels"),
        ("[]", 3, "assertions must be a list of one or more"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_is_an_error_with_its_line(booked, assertions, line, message):
    text = HEAD + "".join(f"      {row}\n" for row in assertions.split("\n"))
    with pytest.raises(CheckFileError) as raised:
        report(booked, text)
    assert str(raised.value).startswith(f"tests.yaml:{line}: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ":1: the file must be a mapping with 'tests', but it is empty"),
        ("tests: []", ":1: tests must be a list of one or more"),
        ("# Mine\nTests: []", ":2: .* Did you mean 'tests'"),
        ("tests:\n- name: x\n  assertion: []", ":3: .* Did you mean 'assertions'"),
        ("tests: []\n---\ntests: []", ":2: .* expected a single document"),
        ("tests: caf\xe9\n".encode("cp1252"), "Save it as UTF-8"),
        ("#" * (2**20 + 1), "larger than 1 MiB"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases stand for more than 1,000,000 values",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_file_is_refused(booked, content, message):
    with pytest.raises(CheckFileError, match=message):
        report(booked, content)


TWO_TESTS = """\
tests:
  - name: Café
    description: Passes
    traceFile: ignored.json
    assertions:
      - &booked
        type: tool_called
        params:
          tool: book
  - name: Brief
    assertions:
      - <<: *booked
        params: {tool: search}
      - type: max_steps
        params:
          count: 1
        message: Keep it short.
""".encode()


def verdicts(result):
    return [(r.name, [outcome.failure for outcome in r.outcomes]) for r in result.results]


@pytest.mark.parametrize(
    "save",
    [*SAVED_AS.values(), lambda text: codecs.BOM_UTF16_LE + text.decode().encode("utf-16-le")],
    ids=[*SAVED_AS, "UTF-16"],
)
def test_a_file_gives_the_same_results_however_an_editor_saved_it(booked, save):
    assert verdicts(report(booked, save(TWO_TESTS))) == [
        ("Café", [None]),
        ("Brief", [None, "expected at most 1 step, but found 4\n  Keep it short."]),
    ]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_so_does_a_run(booked, save):
    assert report(resaved(booked, save), TWO_TESTS) == report(booked, TWO_TESTS)


def test_junit_has_a_case_for_each_test(booked):
    (suite,) = ElementTree.fromstring(report(booked, TWO_TESTS).junit_xml())
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == (booked.id, "2", "1")
    cases = [(case.get("name"), case.get("line"), [part.text for part in case]) for case in suite]
    assert cases == [
        ("Café", "2", []),
        ("Brief", "10", ["tests.yaml:14: expected at most 1 step, but found 4\n  Keep it short."]),
    ]


def test_recorded_text_stays_text_in_junit():
    run = record(call, "pay", Boom("</failure>\x00\x1b[31m\uffff]]>&"))
    xml = report(run, HEAD + "      - type: no_failures\n").junit_xml()
    (element,) = ElementTree.fromstring(xml).iter("failure")
    assert element.text.endswith(r"Boom: </failure>\x00\x1b[31m\uffff]]>&")


@needs_upstream
@pytest.mark.parametrize(
    ("folder", "file", "passed"),
    [
        ("run_6205*", "basic.yaml", [False, True, False, True]),
        ("run_6205*", "broken-agent.yaml", [False, False, True]),
        ("run_mock_uuid", "broken-agent.yaml", [True, False, True]),
    ],
)
def test_upstream_files_on_upstream_runs(folder, file, passed):
    subject = Subject(load_run(*UPSTREAM.glob(folder)))
    results = run_cases(subject, read_cases(UPSTREAM / "tests" / file)).results
    assert [not result.failures for result in results] == passed


@needs_upstream
def test_an_upstream_file_passes_on_a_recording_of_ours():
    run = record(lambda: [call("search_restaurants"), call("book_restaurant")])
    result = run_cases(Subject(run), read_cases(UPSTREAM / "tests" / "basic.yaml"))
    assert (len(result.results), result.failed) == (4, [])
