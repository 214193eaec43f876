"""ls, stats, sql, show and Parquet, and the index behind them."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from long_chats import chat
from many_runs import COST_OF_A_CALL, handle, order
from recorded import cli, eventually, program
from starlette.testclient import TestClient
from viewer_runs import Puppet

import tracebus
from tracebus import store
from tracebus.analysis import latest_run, open_index, run_stats
from tracebus.viewer import create_app


def as_json(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def statuses(**filters):
    rows = open_index(Path("traces")).runs(store.Selection(**filters))
    return {row.name: row.status for row in rows}


def query(sql, seconds=10):
    index = open_index(Path("traces"))
    return index.query(store.Selection(), lambda session: store.run_sql(session, sql, seconds)).rows


def index_files():
    return list(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.sqlite"))


def settle():
    """Until the index trusts what it has read, as it does with files that are not brand new."""
    time.sleep(0.1)
    statuses()


def test_each_filter_chooses_its_runs():
    old = order("old", days_ago=3, agent_version="v1")
    failed = order("Ünique", fails=True, agent_version="v2", tags=["nightly"])
    good = order(agent_version="v2")
    good.label("good", True)

    for filters, expected in [
        ("--limit 2", [good, failed]),
        ("--since 2d", [good, failed]),
        ("--until yesterday", [old]),
        ("--status FAILURE", [failed]),
        ("--agent v2 --status success,killed", [good]),
        ("--tag nightly", [failed]),
        ("--label good=True", [good]),
        ("--label good=false", []),
        ("--tool reserve", [failed]),
        ("--search üNIQUE", [failed]),
    ]:
        assert [run["run_id"] for run in as_json("ls", *filters.split())] == [
            r.id for r in expected
        ]


@pytest.mark.parametrize(
    ("filters", "forms"),
    [("--since soon", "12h"), ("--status bad", "failure, stopped"), ("--label =1", "NAME=VALUE")],
)
def test_a_bad_filter_names_the_valid_forms(filters, forms):
    assert forms in cli("stats", *filters.split(), exit_code=2).stderr


def test_search_reaches_large_values_and_memory():
    with tracebus.session() as large:
        tracebus.tool("read")(lambda: "x" * 10_000 + "needle")()
    with tracebus.session() as remembering:
        tracebus.update_memory(["thimble"])

    assert [*statuses(texts=("needle",)), *statuses(texts=("thimble",))] == [
        large.id,
        remembering.id,
    ]


def test_totals_leave_out_replayed_calls():
    first = order("A-1", days_ago=1)
    order("A-2", fails=True)
    latest = order("B-377", fails=True)
    with tracebus.replay(first.path):
        handle("A-1", False)

    stats = as_json("stats")
    assert (stats["runs"], stats["failures"], stats["replays"]) == (3, 2, 1)
    assert (stats["tokens"], stats["cost_usd"]) == (3 * 127, pytest.approx(3 * COST_OF_A_CALL))
    assert [group["failure_rate"] for group in stats["groups"]] == [0, 1]
    cause = "LookupError: … is sold out (in reserve)"
    assert stats["causes"] == [{"cause": cause, "runs": 2, "example": latest.id}]
    by_tool = as_json("stats", "--by", "tool")["groups"]
    assert [(g["tool"], g["calls"], g["failures"]) for g in by_tool] == [
        ("reserve", 2, 2),
        ("look_up", 3, 0),
    ]
    assert query("SELECT sum(input_tokens) FROM steps") == [(360,)]
    _, replay, recording, *_ = cli("ls").stdout.splitlines()
    assert f"replay of {first.id}" in replay and "$" not in replay and "$0.000245" in recording


def test_percentiles_are_those_of_the_runs():
    for seconds in range(1, 22):
        path = order().path / "meta.json"
        times = {
            "start_time": "2026-01-01T00:00:00Z",
            "end_time": f"2026-01-01T00:00:{seconds:02}Z",
        }
        path.write_text(json.dumps(json.loads(path.read_text()) | times))

    total = open_index(Path("traces")).query(store.Selection(), lambda s: run_stats(s, "day")).total
    assert (total.percentile(0.5), total.percentile(0.95)) == (11_000, 20_000)


def test_a_cost_that_is_partly_unknown_says_so_and_follows_the_prices(monkeypatch):
    with tracebus.session():
        reply = {"model": "mine", "choices": [], "usage": {"prompt_tokens": 10**6}}
        tracebus.llm_wrapper(lambda: reply)()
    order()
    assert as_json("stats")["cost"] == "$0.000245 + unknown"

    Path("prices.yaml").write_text("mine: {input: 2, output: 0}")
    monkeypatch.setenv("TRACEBUS_PRICES", "prices.yaml")
    assert as_json("stats")["cost"] == "$2.00"


def test_sql_has_the_documented_columns_and_whole_values():
    with tracebus.session() as run:
        request = chat(20, image_bytes=50_000)
    run.label("score", 0.5, note="why")

    for table in ("runs", "steps", "labels"):
        (row,) = as_json("sql", f"SELECT * FROM {table} LIMIT 1")
        assert f"{table}: {', '.join(row)}" in " ".join(store.TABLES_HELP.split())
    (last,) = query("SELECT json_extract(input, '$.messages[#-1]') FROM steps WHERE step_id = 20")
    assert json.loads(last[0]) == request["messages"][-2]
    assert as_json("sql", "SELECT 1 AS a, 2 AS a") == [{"a": 1, "a:2": 2}]
    assert query("SELECT count(*) FROM runs, json_each(runs.tags)") == [(0,)]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM run_rows",
        "DROP VIEW runs",
        "CREATE TEMP TABLE t (a)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 7",
        "SELECT 1; DELETE FROM run_rows",
        "SELECT load_extension('x')",
        "COMMIT",
        "SELEC 1",
        "",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
    ],
)
def test_sql_cannot_write_attach_or_run_without_end(sql):
    order()
    with pytest.raises(store.QueryError):
        query(sql, seconds=0.2)
    assert query("SELECT count(*) FROM runs") == [(1,)]
    assert not Path("other.db").exists()


def test_duckdb_reads_the_parquet_tables():
    order(fails=True).label("good", False)
    order().label("reviewer", "support")
    cli("export", "--to", "parquet", "-o", "tables")

    with duckdb.connect() as database:
        found = database.sql(
            "SELECT r.status, l.value, count(*), sum(s.input_tokens), year(min(s.timestamp)) > 1 "
            "FROM 'tables/runs.parquet' r JOIN 'tables/steps.parquet' s USING (run_id) "
            "JOIN 'tables/labels.parquet' l USING (run_id) GROUP BY ALL ORDER BY 1"
        ).fetchall()
    assert found == [("failure", "false", 4, 120, True), ("success", "support", 3, 120, True)]


DAMAGE = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "garbled": lambda path: path.write_bytes(b"?" * path.stat().st_size),
}


@pytest.mark.parametrize("filters", [{}, {"limit": 5}])
@pytest.mark.parametrize("damage", DAMAGE)
def test_runs_that_are_damaged_copied_in_or_removed_are_noticed(damage, filters):
    broken, gone, other = order(), order(), order(trace_dir="elsewhere")
    settle()

    DAMAGE[damage](broken.path / "steps.jsonl")
    assert statuses(**filters)[broken.id] == "damaged"
    shutil.rmtree(gone.path)
    shutil.copytree(other.path, f"traces/{other.id}")
    assert statuses(**filters) == {broken.id: "damaged", other.id: "success"}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_made_again(damage):
    run = order()
    settle()
    (file,) = index_files()
    assert file.stat().st_mode & 0o077 == file.parent.stat().st_mode & 0o077 == 0

    DAMAGE[damage](file)
    assert query("SELECT run_id FROM runs") == [(run.id,)]


def test_with_nowhere_to_keep_an_index_it_does_without(monkeypatch):
    run = order()
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", "file")

    assert query("SELECT run_id FROM runs") == [(run.id,)]
    assert os.listdir("traces") == [run.id]


def test_a_run_that_dies_without_a_word_is_noticed():
    with Puppet() as agent:
        settle()
        assert statuses(limit=1) == {agent.id: "active"}
        agent.kill()
        assert statuses(limit=1) == {agent.id: "killed"}


def test_the_latest_of_many_runs_is_found_through_the_index():
    first = order()
    for number in range(210):
        shutil.copytree(first.path, f"traces/run_{number}")
    assert latest_run(Path("traces")).id == first.id and index_files()

    second = order()
    with tracebus.replay(second.path) as replay:
        handle("A-1", False)
    assert latest_run(Path("traces")).id == replay.id
    assert latest_run(Path("traces"), with_replays=False).id == second.id


def test_two_commands_and_the_viewer_use_the_index_while_an_agent_records():
    source = """
        import os, time, tracebus
        for number in range(2000):
            with tracebus.session():
                tracebus.tool("count")(int)()
            time.sleep(0.01)
            if os.path.exists("stop"):
                break
    """
    viewer = TestClient(create_app(Path("traces")), base_url="http://127.0.0.1")
    counts = [
        lambda: len(as_json("ls")),
        lambda: as_json("sql", "SELECT count(*) AS n FROM runs")[0]["n"],
        lambda: viewer.get("/api/runs").json()["total"],
    ]
    with subprocess.Popen(program(source), stdout=sys.stderr), ThreadPoolExecutor() as pool:
        try:
            eventually(Path("traces").exists)
            seen = list(pool.map(lambda count: [count() for _ in range(3)], counts))
        finally:
            Path("stop").touch()

    assert all(each == sorted(each) for each in seen)
    assert [count() for count in counts[:2]] == [len(os.listdir("traces"))] * 2
    assert set(statuses().values()) == {"success"}


def test_show_folds_narrows_and_prints_a_step_whole():
    with tracebus.session(), tracebus.step("act", name="all"):
        for number in range(60):
            with tracebus.step("act", name="round") as step:
                tracebus.tool("fetch")(lambda page: f"line one\nline {page}")(number)
                step.set_status("failure" if number == 40 else "success")

    def tree(*options):
        return cli("show", *options).stdout.splitlines()[2:]

    assert sum("36 more like these, #8 to #78" in line for line in tree()) == 1
    assert len(tree("--all")) == 121
    assert ["(120 steps inside, 1 failed)" in line for line in tree("--depth", 1)] == [True]
    assert [line.split()[1] for line in tree("--failures")] == ["#1", "#82"]
    assert '"line one\\nline 7"' in cli("show", "--step", 17).stdout
    assert as_json("show", "--step", 17)["input"] == {"page": 7}
    assert "has no step 999" in cli("show", "--step", 999, exit_code=2).stderr
