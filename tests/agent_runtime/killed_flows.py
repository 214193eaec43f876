"""Generates flows, kills them at random moments and resumes them. Run by test_resuming.py.

Each leg is a forked child, which is much quicker than a new process.
"""

import collections
import json
import logging
import os
import random
import signal
import sys
import threading
import time
import traceback
import zlib
from pathlib import Path

import anyio
from bundles import each, flow, node, write_bundle

import agent_runtime._providers.openai  # noqa: F401 - once, and not in each child
from agent_runtime import RunPaused, Runtime, ask, idempotency_key

LEAVES = ("plain", "async", "flaky", "broken", "asking", "tool loop")
CONTAINERS = ("map", "concurrent map", "loop", "parallel", "subflow")


class Generator:
    """Each call's `at` is different from every other's, so that a repeat shows."""

    def __init__(self, seed):
        self.random, self.subflows, self.count = random.Random(seed), {}, 0

    def add(self, nodes, depth, variables):
        self.count += 1
        name, pick = f"n{self.count}", self.random.choice
        kind = pick(LEAVES if depth == 3 else CONTAINERS if depth == 0 else LEAVES + CONTAINERS * 2)
        at = name + "".join(f" {{{{ {variable} }}}}" for variable in variables)
        if kind == "tool loop":
            nodes[name] = node("prompt", variables, model="openai/m", user=at, tools=["plain@v1"])
        elif kind in LEAVES:
            policy = {"flaky": "retry:2", "broken": "skip"}.get(kind)
            nodes[name] = node("tool_call", variables, policy, tool=f"{kind}@v1", args={"at": at})
        elif kind == "parallel":
            branches = {side: self.add(nodes, depth + 1, variables) for side in "ab"}
            nodes[name] = node("parallel", branches=branches)
        elif kind == "subflow":
            inner, seen = {}, {variable: f"$.inputs.{variable}" for variable in variables}
            steps = [self.add(inner, depth + 1, seen) for _ in range(2)]
            self.subflows[name] = flow(inner, steps, {step: f"$.{step}.output" for step in steps})
            nodes[name] = node(
                "subflow", variables | {"items": "$.inputs.items"}, flow=f"{name}@v1"
            )
        else:
            body = self.add(nodes, depth + 1, variables | {f"v{name}": f"$.v{name}"})
            more = {"concurrency": 3} if kind == "concurrent map" else {}
            nodes[name] = each(body, variable=f"v{name}", kind=kind.split()[-1], **more)
        return name

    def bundle(self, path):
        nodes = {}
        steps = [self.add(nodes, depth, {}) for depth in (0, self.random.choice((1, 3)))]
        outputs = {step: f"$.{step}.output" for step in steps}
        return write_bundle(nodes, steps, outputs, subflows=self.subflows, path=path)


def note(log, **entry):
    file = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, json.dumps(entry).encode() + b"\n")
    os.close(file)


def notes(log):
    return [json.loads(line) for line in Path(log).read_text().splitlines()]


def runtime_for(log, on_call):
    runtime = Runtime()

    def work(at):
        note(log, ran=at, key=idempotency_key())
        on_call()
        return {"value": zlib.crc32(at.encode())}

    @runtime.tool("plain")
    def plain(at):
        result = work(at)
        time.sleep(0.0005)
        return result

    @runtime.tool("async")
    async def not_plain(at):
        result = work(at)
        await anyio.sleep(0.0005)
        return result

    @runtime.tool("flaky")
    def flaky(at):
        if not any(entry.get("ran") == f"{at} fails" for entry in notes(log)):
            work(f"{at} fails")
            raise ConnectionError("try again")
        return work(at)

    runtime.tool("broken")(lambda at: 1 / (work(at)["value"] * 0))
    runtime.tool("asking")(lambda at: {"answer": ask(at), **work(at)})
    return runtime


def leg(bundle, folder, answers, chance):
    """Runs in a child, which *chance* kills during or soon after some call."""
    log, state = f"{folder}/log", Path(folder, "state.json")
    calls_left = [chance.randint(1, 8) if chance else -1]
    delay = chance.choice([0, chance.uniform(0, 0.004)]) if chance else 0

    def on_call():
        calls_left[0] -= 1
        if calls_left[0] == 0:
            kill = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
            kill.start() if delay else kill.run()

    class Named(logging.Handler):
        def emit(self, record):
            if "in flight" in record.getMessage():
                note(log, named=record.args[0])

    logging.getLogger("agent_runtime").addHandler(Named())
    note(log, leg=True)
    start = (
        {"resume": state, "answers": answers}
        if state.exists()
        else {"inputs": {"items": [1, 2, 3]}}
    )
    try:
        outcome = {"result": runtime_for(log, on_call).run(bundle, checkpoint=state, **start)}
    except RunPaused as pause:
        outcome = {"questions": {each.id: each.text for each in pause.questions}}
    Path(folder, "outcome.tmp").write_text(json.dumps(outcome))
    Path(folder, "outcome.tmp").rename(Path(folder, "outcome"))


def run_to_its_end(bundle, folder, chance):
    os.mkdir(folder)
    outcome, answers, kills = Path(folder, "outcome"), {}, 0
    for _ in range(300):
        own_chance = chance and random.Random(chance.random())
        if not (child := os.fork()):
            try:
                # Tells the model server which log its calls go to.
                os.environ["OPENAI_BASE_URL"] += f"/{folder}"
                leg(bundle, folder, answers, own_chance)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        kills += bool(code)
        answers = {}
        if outcome.exists():
            ended = json.loads(outcome.read_text())
            outcome.unlink()
            if "result" in ended:
                return ended["result"], notes(f"{folder}/log"), kills
            answers = {name: f"yes to {text}" for name, text in ended["questions"].items()}
    raise AssertionError("it never ended")


def check(seed):
    bundle = Generator(seed).bundle(f"{seed}.agent")
    expected, unbroken, _ = run_to_its_end(bundle, f"{seed}-unbroken", None)
    result, log, kills = run_to_its_end(bundle, f"{seed}-killed", random.Random(seed))
    assert result == expected, seed
    needed = [entry["ran"] for entry in unbroken if "ran" in entry]
    assert len(needed) == len(set(needed)), seed
    ran = [entry["ran"] for entry in log if "ran" in entry]
    assert set(ran) == set(needed), seed

    # A call may run again only as often as a resume has named one as in flight.
    repeats = len(ran) - len(needed)
    assert repeats <= sum("named" in entry for entry in log), seed
    # Each call has one key, on every attempt, and no other call has it.
    keys = collections.defaultdict(set)
    for entry in (entry for entry in log if "key" in entry):
        keys[entry["ran"].removesuffix(" fails")].add(entry["key"])
    assert all(len(its_keys) == 1 for its_keys in keys.values()), seed
    assert len(set.union(set(), *keys.values())) == len(keys), seed
    return {"kills": kills, "calls": len(needed), "repeats": repeats}


if __name__ == "__main__":
    totals = collections.Counter()
    for seed in range(int(sys.argv[1])):
        totals.update(check(seed))
    print(json.dumps(totals))
