"""Can an unchanged program be recorded, and then replayed offline with no side effect?

A test module names its environment and what to import once, and uses the fixture ``programs``::

    ENVIRONMENT = "agents"
    PRELOAD = "agents, openai.resources.responses"

    def test_a_refund(programs):
        recorded = programs.reproduce("openai_agents_support.py", "streamed")
        assert recorded.tree == outline('''
            act triage
              reason openai.responses
              tool refund failure
        ''')
        assert recorded.step("refund").input == {"order_id": "A-17"}

The programs are in ``programs/``, and their tools call ``side_effects.effect``. They are forked
from a process that has imported PRELOAD. With ``commands=True`` they start afresh under
`tracebus record` and `tracebus replay`, which takes seconds.

To check by hand, COMMANDS=1 does that for every test, and REPLAYS=20 replays each run 20 times.
"""

import json
import os
import re
import shutil
import subprocess
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import environments

import tracebus
from tracebus.store import agent_results, walk

HERE = Path(__file__).parent
SECONDS = 100


def outline(text):
    """An expected :attr:`Outcome.tree`, as it is written in a test."""
    return textwrap.dedent(text).strip()


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str
    effects: list[str]  # Sorted, as are the requests, since tools may run at once.
    requests: list[str]
    run: tracebus.Run | None

    @property
    def tree(self):
        """A line for each step: its phase, its name and, unless that is success, its status."""
        return "\n".join(
            f"{'  ' * depth}{step.phase} {step.name} {step.status}".removesuffix(" success")
            for step, depth in walk(self.run.tree())
        )

    @property
    def tool_calls(self):
        """Their lines of the tree, sorted, since tools may run at once."""
        lines = (line.strip() for line in self.tree.splitlines())
        return sorted(line.removeprefix("tool ") for line in lines if line.startswith("tool "))

    def steps(self, name):
        return [step for step, _ in walk(self.run.tree()) if step.name == name]

    def step(self, name):
        (only,) = self.steps(name)
        return only

    @property
    def error(self):
        """The last line of the last traceback, without the error's module."""
        return ["", *re.findall(r"(?m)^(?:[\w.]+\.)?(\w*(?:Error|Exception)\b.*)", self.stderr)][-1]


class Programs:
    """Runs programs in the current folder, in one of ``environments``, against *model*."""

    def __init__(self, environment, preload, model):
        self.model = model
        self._python = environments.program(environment)
        # Nothing else is inherited, so there is no real key and no proxy.
        self._variables = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "NO_COLOR": "1",
            "COLUMNS": "500",
            **environments.OFFLINE,
            **model.variables,
        }
        self._preload = preload
        self._forker = None

    def close(self):
        if self._forker:
            self._forker.communicate()

    def reproduce(self, *argv, exits=0, varies=False, **options):
        """Run a program bare, recorded and replayed, check all three, and return the recording.

        *varies* says that its output differs from run to run. *options* are those of :meth:`run`.
        """
        bare = self.run("bare", *argv)
        assert bare.code == exits, f"The program is broken even when bare:\n{bare.stderr}"
        recorded = self.run("record", *argv, **options)
        check_unchanged(recorded, bare, varies)
        check_complete(recorded)
        for _ in range(int(os.environ.get("REPLAYS", "1"))):
            check_replay(self.run("replay", *argv, origin=recorded, **options), recorded)
        return recorded

    def run(self, mode, *argv, origin=None, tools=(), commands=False):
        """*mode* is bare, record or replay, which needs an *origin*. *tools* are for `--tool`."""
        folder = Path.cwd()
        if not (folder / "side_effects.py").exists():
            shutil.copytree(HERE / "programs", folder, dirs_exist_ok=True)
        log = folder / "side_effects.txt"
        log.write_text("", encoding="utf-8")
        self.model.is_down, self.model.requests = mode == "replay", []
        variables = {"SIDE_EFFECTS": str(log), "HOME": str(folder)}
        earlier = set(folder.glob("runs/run_*"))
        origin = origin and str(origin.run.path)
        afresh = mode != "bare" and (commands or os.environ.get("COMMANDS"))
        start = self._by_command if afresh else self._by_fork
        code = start(mode, argv, variables, tools, origin)
        stdout, stderr, effects = (
            Path(f"{name}.txt").read_text(encoding="utf-8")
            for name in ("stdout", "stderr", "side_effects")
        )
        runs = sorted(set(folder.glob("runs/run_*")) - earlier)
        runs = sorted(map(tracebus.load_run, runs), key=lambda run: run.start_time)
        effects, requests = sorted(effects.splitlines()), sorted(self.model.requests)
        return Outcome(code, stdout, stderr, effects, requests, next(iter(runs), None))

    def _by_command(self, mode, argv, variables, tools, origin):
        command = [self._python, "-c", "from tracebus.cli import main; main()", mode]
        command += ["--dir", "runs"]
        if mode == "record":
            command += [f"--tool={tool}" for tool in tools] + ["--", self._python, *argv]
        else:
            command += [origin]
        with open("stdout.txt", "wb") as stdout, open("stderr.txt", "wb") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            variables = self._variables | variables
            return subprocess.run(command, env=variables, timeout=SECONDS, **streams).returncode

    def _by_fork(self, mode, argv, variables, tools, origin):
        if self._forker is None:
            command = [self._python, HERE / "forking.py", self._preload]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._forker = subprocess.Popen(command, env=self._variables, **pipes)
            assert "ready\n" in self._forker.stdout, f"Could not import {self._preload}."
        request = {"mode": mode, "argv": argv, "folder": os.getcwd(), "variables": variables}
        request |= {"tools": tools, "origin": origin, "seconds": SECONDS}
        print(json.dumps(request), file=self._forker.stdin, flush=True)
        return int(self._forker.stdout.readline())


def check_unchanged(recorded, bare, varies):
    """Recording changes nothing that the program does."""
    assert (recorded.code, recorded.error) == (bare.code, bare.error), recorded.stderr
    assert (recorded.effects, recorded.requests) == (bare.effects, bare.requests)
    assert varies or recorded.stdout == bare.stdout
    assert "does not fit" not in recorded.stderr


def check_complete(recorded):
    """Each reply's tokens are counted once, and each side effect lies in a tool's step."""
    steps = list(recorded.run.steps())
    counted = sum(request.endswith(" usage") for request in recorded.requests)
    assert sum(step.usage is not None for step in steps) == counted, recorded.tree
    missing = Counter(effect.split()[0] for effect in recorded.effects)
    missing -= Counter(step.name for step in steps if step.phase == "tool")
    assert not missing, f"No tool step for {list(missing)} in:\n{recorded.tree}"


def check_replay(replayed, recorded):
    """The replay asks no model, runs no tool, and ends as the recording did, by the same steps."""
    assert not replayed.requests, "The replay asked the model."
    assert not replayed.effects, "The replay ran a tool."
    assert replayed.code == recorded.code, replayed.stderr
    assert recorded.error in replayed.stderr or not recorded.code
    assert replayed.stdout == recorded.stdout, "The replay has another stdout."
    assert agent_results(replayed.run.tree()) == agent_results(recorded.run.tree())
    assert sorted(replayed.tree.splitlines()) == sorted(recorded.tree.splitlines())
