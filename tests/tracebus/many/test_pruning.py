import json
import os
from pathlib import Path

import pytest
from many_runs import order
from nats_servers import Server
from recorded import cli, folders, program

import tracebus


def test_only_old_plain_runs_go_and_only_with_yes():
    old, labelled, linked = (order(f"private-{n}", days_ago=40) for n in range(3))
    outside, recent = order(days_ago=40, trace_dir="elsewhere"), order(days_ago=3)
    labelled.label("good", True)
    Path("traces/baseline").symlink_to(linked.id)
    Path("traces/run_link").symlink_to(outside.path)
    (old.path / "notes").symlink_to(outside.path)
    Path("traces/run_notes").mkdir()
    Path("traces/run_notes/meta.json").write_text("{}")
    cli("ls")
    with tracebus.session():
        before = set(os.listdir("traces"))
        assert f"{old.id} " in cli("prune", "--older-than", "30d").stdout
        assert set(os.listdir("traces")) == before

        cli("prune", "--older-than", "30d", "--yes")
        assert set(os.listdir("traces")) == before - {old.id}
        index = b"".join(
            p.read_bytes() for p in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.sqlite*")
        )
        assert b"private-1" in index and b"private-0" not in index

        done = cli("prune", "--max-size", "0B", "--include-labelled", "--yes", "--json")
        assert json.loads(done.stdout)["spared"] == {"linked": 1, "live": 1}
        assert set(os.listdir("traces")) == before - {old.id, labelled.id, recent.id}
    assert tracebus.load_run(outside.path).step_count == 3


@pytest.mark.parametrize(("decorator", "left"), [("tool", 3), ("entry", 1)])
def test_a_labelled_run_keeps_the_runs_that_its_replay_needs(decorator, left):
    source = f"""
        import tracebus
        @tracebus.{decorator}
        def answer(order): return order
        for order in range(3) if __name__ == "__main__" else ():
            with tracebus.session():
                answer(order)
    """
    cli("record", "--", *program(source))
    kept = folders()[1].path.name
    cli("label", kept, "good=false")
    cli("prune", "--max-size", "0B", "--yes")
    assert len(folders()) == left
    cli("replay", kept, *["--call", "program:answer"] * (decorator == "entry"))


def test_the_oldest_go_until_the_rest_fit():
    runs = [order(days_ago=days, fails=days == 2) for days in (4, 3, 2, 1)]
    size = sum(path.stat().st_size for run in runs[2:] for path in run.path.rglob("*.*"))

    def doomed(*options):
        listed = json.loads(cli("prune", "--json", *options).stdout)["runs"]
        return [run["run_id"] for run in listed]

    assert doomed("--max-size", f"{size}B") == [runs[0].id, runs[1].id]
    assert doomed("--older-than", "1h", "--status", "failure") == [runs[2].id]


@pytest.mark.parametrize("options", ["", "--older-than 30", "--max-size 5"])
def test_an_unclear_rule_deletes_nothing(options):
    run = order(days_ago=100)
    assert (
        "30d" in (said := cli("prune", "--yes", *options.split(), exit_code=2).stderr)
        or "5GB" in said
    )
    assert run.path.exists()


def test_the_collector_applies_the_rule():
    order(days_ago=40, trace_dir="fleet")
    new = order()
    with Server("nats") as server:
        cli("export", new.id, "--to", "nats", "--url", server.url)
        cli("collect", server.url, "--dir", "fleet", "--until-empty", "--older-than", "30d")

    assert [path.name for path in Path("fleet").glob("run_*")] == [new.id]
