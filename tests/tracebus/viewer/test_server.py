"""What the server gives and refuses."""

import json
import os
import shutil
from pathlib import Path

import httpx2
import pytest
from viewer_runs import book_trip

import acp
from tracebus.viewer._folder import ServedFolder
from tracebus.viewer._run_list import RunList
from tracebus.viewer.app import TokenNeeded, create_app

SECRET = "kept-outside-the-trace-folder"


@pytest.fixture
def connect(serve):
    with httpx2.Client(trust_env=False, timeout=60) as client:

        def start(*arguments, **options):
            client.base_url = serve(*arguments, **options).url
            return client

        yield start


def every_answer(client, run):
    questions = [
        "runs?",
        "run?",
        "analysis?",
        f"search?text={SECRET[:9]}",
        "step?id=1",
        "value?id=1&field=output",
        "memory?id=snap_001&whole=1",
        "changes?b=snap_001",
        f"diff?a={run}&b={run}",
        f"pair?a={run}&b={run}&left=1&right=1",
    ]
    answers = [client.get(f"/api/{question}&run={run}") for question in questions]
    assert {answer.status_code for answer in answers} <= {200, 404, 422}
    return "\n".join(answer.text for answer in answers)


def secret_run(directory):
    with acp.session(agent_version=SECRET, trace_dir=directory) as run:
        acp.update_memory([SECRET])
        with acp.step("act", name="large") as step:
            step.set_output("text", SECRET * 50_000)
            step.add_metadata("text", SECRET * 50_000)
    return run


def test_every_response_carries_a_strict_policy(connect):
    client = connect()
    for path in "/", "/static/main.js", "/api/runs", "/nothing":
        headers = client.get(path).headers
        policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert policy["script-src"] == policy["style-src"] == policy["connect-src"] == "'self'"
        assert headers["x-content-type-options"] == "nosniff"
        assert "access-control-allow-origin" not in headers


def test_the_server_is_read_only(connect):
    def files():
        return {path: path.stat().st_mtime_ns for path in Path("traces").rglob("*")}

    run, client = secret_run("traces"), connect()
    before = files()
    for method in "POST", "PUT", "PATCH", "DELETE":
        for path in "/", f"/api/run?run={run.id}":
            assert client.request(method, path).status_code == 405
    assert SECRET in every_answer(client, run.id)
    assert files() == before


@pytest.mark.parametrize(
    ("options", "accepted", "refused"),
    [
        ({}, ["localhost:1", "127.0.0.1", "[::1]:80"], ["192.0.2.1", "localhost.example", "[", ""]),
        ({"allowed_hosts": ["Proxy.example"]}, ["proxy.example:8443"], ["other.example"]),
        ({"host": "0.0.0.0", "token": "t"}, ["192.0.2.1:7433", "localhost"], ["other.example"]),
    ],
)
def test_only_known_host_names_are_answered(connect, options, accepted, refused):
    client = connect(**options)

    def ask(host):
        return client.get("/api/runs", headers={"Host": host, "Authorization": "Bearer t"})

    assert [ask(host).status_code for host in accepted] == [200] * len(accepted)
    assert [ask(host).status_code for host in refused] == [400] * len(refused)
    assert "--allow-host" in ask(refused[0]).text


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "machine.example"])
def test_beyond_loopback_there_must_be_a_token(host):
    with pytest.raises(TokenNeeded):
        create_app(Path("traces"), host=host)


def test_the_token_guards_every_question(connect):
    run, client = book_trip(), connect(token="right")
    for question in "runs", "run", "step", "value", "memory", "changes", "search", "analysis":
        for headers in {}, {"Authorization": "Bearer wrong"}:
            assert client.get(f"/api/{question}?run={run.id}", headers=headers).status_code == 401
    assert run.id in client.get("/api/runs", headers={"Authorization": "Bearer right"}).text


@pytest.mark.parametrize(
    "linked",
    [
        "",
        "meta.json",
        "steps.jsonl",
        "snapshots",
        "snapshots/snap_001.json",
        "blobs",
        "shared.jsonl",
    ],
)
def test_a_link_cannot_lead_out_of_the_trace_folder(connect, linked):
    outside = secret_run("outside")
    inside = Path(shutil.copytree(outside.path, f"traces/{outside.id}"))
    for file in inside.rglob("*.json*"):
        file.write_text(file.read_text().replace(SECRET[:9], "harmless-"))
    (shutil.rmtree if (inside / linked).is_dir() else os.remove)(inside / linked)
    (inside / linked).symlink_to(outside.path / linked)

    answers = every_answer(connect(), outside.id)

    assert SECRET not in answers
    assert "leads out of" in answers


def test_a_name_cannot_lead_out_of_the_trace_folder(connect):
    outside, inside, client = secret_run("outside"), book_trip(), connect()
    shutil.copy(outside.path / "meta.json", ".")
    up = f"../outside/{outside.id}"
    for name in up, up.replace("/", "%252F"), outside.path, "..", ".", "", "%00":
        assert client.get(f"/api/run?run={name}").status_code == 404
    snapshot = f"../{up}/snapshots/snap_001.json"
    assert "leads out of" in client.get(f"/api/memory?run={inside.id}&id={snapshot}").text
    assert client.get("/static/..%2Fapp.py").status_code == 404


def test_given_one_run_it_serves_no_other(connect):
    chosen, other = book_trip(), book_trip()
    client = connect(chosen.path)

    assert [run["id"] for run in client.get("/api/runs").json()["runs"]] == [chosen.id]
    assert client.get(f"/api/run?run={other.id}").status_code == 404


def test_no_kind_of_damage_hides_another_run(connect):
    sound = book_trip()
    meta = json.loads((sound.path / "meta.json").read_text())
    odd = {"tags": 5, "llm": [], "metadata": "x", "usage_by_model": 1, "start_time": "0001-01-01"}
    contents = {
        "run_list": "[]",
        "run_deep": "[" * 100_000,
        "run_newer": json.dumps(meta | {"format_version": 99}),
        "run_error": json.dumps(meta | {"error": 7}),
        "run_vast": json.dumps(meta | {"usage_by_model": {"gpt-4o": {"input_tokens": 10**400}}}),
        "run_odd": json.dumps(meta | odd),
        "run_a b%?#é": json.dumps(meta),
    }
    for name, content in contents.items():
        shutil.copytree(sound.path, Path("traces", name))
        Path("traces", name, "meta.json").write_text(content)
    Path("traces/run_empty").mkdir()
    os.utime("traces/run_empty", (0, 0))
    Path("traces/run_loop").symlink_to("run_loop")
    client = connect()

    statuses = {run["name"]: run["status"] for run in client.get("/api/runs").json()["runs"]}

    readable = [sound.id, "run_odd", "run_vast", "run_a%20b%25%3F%23%C3%A9"]
    damaged = ["run_list", "run_deep", "run_newer", "run_error", "run_empty"]
    assert statuses == dict.fromkeys(readable, "failure") | dict.fromkeys(damaged, "damaged")
    for name, status in statuses.items():
        assert client.get("/api/run", params={"run": name}).json()["run"]["status"] == status


def test_a_folder_without_meta_json_is_damaged_only_after_a_while(monkeypatch):
    Path("traces/run_new").mkdir(parents=True)
    made, runs = Path("traces/run_new").stat().st_mtime, RunList(ServedFolder(Path("traces")))
    for age, statuses in (0.5, []), (60, ["damaged"]):
        monkeypatch.setattr("time.time", lambda age=age: made + age)
        assert [run["status"] for run in runs.window({})["runs"]] == statuses


def test_only_news_is_sent_until_the_run_is_rewritten(connect):
    run, client = book_trip(), connect()

    def ask(earlier):
        return client.get("/api/run", params={"run": run.id, "cursor": earlier["cursor"]}).json()

    first = ask({"cursor": ""})
    second = ask(first)
    steps = run.path / "steps.jsonl"
    steps.write_text(steps.read_text().partition("\n")[2])
    third = ask(second)

    shapes = [(answer["whole"], len(answer["rows"])) for answer in (first, second, third)]
    assert shapes == [(True, 8), (False, 0), (True, 7)]


def test_a_link_shows_the_run_to_which_it_now_leads(connect):
    link, client = Path("traces/run_latest"), connect()
    for run in book_trip(), book_trip():
        link.unlink(missing_ok=True)
        link.symlink_to(run.path)
        assert client.get("/api/run?run=run_latest").json()["run"]["id"] == run.id


def test_runs_are_compared_as_they_now_are(connect):
    left, right, client = book_trip(), book_trip(), connect()
    question = f"/api/diff?a={left.id}&b={right.id}"
    assert client.get(question).json()["same"]
    (right.path / "steps.jsonl").write_text("")
    assert not client.get(question).json()["same"]


@pytest.mark.parametrize(
    ("question", "status"),
    [("step?id=99", 404), ("step?id=x", 422), ("step?", 422), ("value?id=1&field=_line", 404)],
)
def test_a_bad_question_gets_a_reason(connect, question, status):
    answer = connect().get(f"/api/{question}&run={book_trip().id}")

    assert answer.status_code == status
    assert answer.json()["error"]


def test_long_answers_are_cut_and_say_so(connect):
    with acp.session(metadata={"notes": "." * 300_000}, tool_logs=False) as run:
        acp.update_memory({str(key): 1 for key in range(600)})
        for number in [*range(250)] * 3:
            acp.tool(f"repeated {number}")(int)()
    client = connect()

    def answer(question):
        return client.get(f"/api/{question}&run={run.id}").json()

    analysis, memory = answer("analysis?"), answer("changes?b=snap_001")
    assert (len(analysis["findings"]), analysis["left_out"]) == (200, 50)
    assert (len(memory["changes"]), memory["left_out"]) == (500, 100)
    metadata = answer("run?")["details"]["settings"]["metadata"]
    assert len(metadata) < 1000 and metadata.endswith("(see meta.json)")
