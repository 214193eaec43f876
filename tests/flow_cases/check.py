#!/usr/bin/env python3
"""Run a folder of flow cases through the importable `agent_runtime` package.

README.md beside this file describes the case format.
"""

from __future__ import annotations

import argparse
import asyncio
import base64
import contextlib
import copy
import json
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import agent_runtime

sys.dont_write_bytecode = True  # Keep this folder free of caches.

import normalise  # noqa: E402
from model_server import KEY_VARIABLES, ModelServer  # noqa: E402

BUNDLE = "case.agent"
CASE_SECONDS = 60
PROVIDER_PREFIXES = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")


class CaseTimeout(BaseException):
    """Not an Exception, so that it cannot be taken for the result of a run."""


class ScriptedTool:
    """A tool whose behaviour is given by a dict, and which logs the calls it gets."""

    def __init__(self, ref, script, log):
        self.ref, self.script, self.log = ref, script, log
        self.lock = threading.Lock()
        self.calls = self.active = self.peak = 0
        self.barrier = threading.Barrier(script.get("meet", 1))

    def register(self, runtime):
        def call(**args):
            return self.respond(args)

        async def call_async(**args):
            await asyncio.sleep(0)
            return self.respond(args)

        name, _, version = self.ref.partition("@")
        runtime.tool(name, version=version)(call_async if self.script.get("async") else call)

    def respond(self, args):
        with self.lock:
            self.log.append({"tool": self.ref, "args": copy.deepcopy(args)})
            self.calls += 1
            self.active += 1
            self.peak = max(self.peak, self.active)
            number = self.calls
        try:
            return self.answer(args, number)
        finally:
            with self.lock:
                self.active -= 1

    def answer(self, args, number):
        script = self.script
        if "switch" in script:
            script = {**script, **script["on"].get(args[script["switch"]], {})}
        try:
            self.barrier.wait(timeout=10)
        except threading.BrokenBarrierError:
            raise RuntimeError("calls that should overlap did not") from None
        time.sleep(script.get("sleep_ms", 0) / 1000)
        if "raises" in script and number <= script.get("times", number):
            raise ValueError(script["raises"])
        return copy.deepcopy(script.get("returns", args))


def write_files(files):
    for name, content in files.items():
        if isinstance(content, str):
            data = content.encode()
        elif "$base64" in content:
            data = base64.b64decode(content["$base64"])
        else:
            data = json.dumps(content).encode()
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def input_value(value):
    if isinstance(value, dict) and set(value) == {"$file"}:
        return agent_runtime.FileInput(value["$file"])
    return copy.deepcopy(value)


def describe_error(error, key_words):
    """Name the public class an error belongs to, and which key words its message has."""
    classes = (agent_runtime.RunError, agent_runtime.MissingAPIKeyError, RuntimeError)
    kind = next((cls for cls in classes if isinstance(error, cls)), type(error))
    found = [word for word in key_words if word.lower() in str(error).lower()]
    description = {"class": kind.__name__, "mentions": found}
    if kind is agent_runtime.RunError:
        description["has_run_id"] = bool(error.run_id)
    if kind is agent_runtime.MissingAPIKeyError:
        description["missing_keys"] = sorted(error.missing_keys)
    return description


class CaseRunner:
    """Runs the steps of one case, carrying banked outputs from each step to the next."""

    def __init__(self, case, server, binary):
        self.case, self.server, self.binary = case, server, binary
        self.pool = {}
        self.aliases = {}

    def alias(self, fingerprint):
        return self.aliases.setdefault(fingerprint, f"fp{len(self.aliases) + 1}")

    def call(self, runtime, step, trace, prior):
        bundle = str(Path(BUNDLE).resolve())
        method = step.get("call", "run")
        if method == "validate":
            return runtime.validate(bundle)
        options = copy.deepcopy(step.get("options", {}))
        if "inputs" in step:
            options["inputs"] = {k: input_value(v) for k, v in step["inputs"].items()}
        if prior is not None:
            options["prior_outputs"] = prior
        if method == "run":
            return runtime.run(bundle, on_event=trace.append, **options)

        async def on_event(event):
            trace.append(event)

        return asyncio.run(runtime.arun(bundle, on_event=on_event, **options))

    def observe(self, step):
        """Run one step. Return what happened, and the error's full message if any."""
        write_files(step.get("files", {}))
        self.server.play(step.get("replies", []))
        env = self.server.environment(self.case.get("keys", KEY_VARIABLES))
        runtime = agent_runtime.Runtime(binary=self.binary, env=env)
        calls, trace, seen, message = [], [], {}, ""
        tools = [ScriptedTool(*item, calls) for item in self.case.get("tools", {}).items()]
        for tool in tools:
            tool.register(runtime)
        prior = None
        if "pool" in step:
            entries = copy.deepcopy({**self.pool, **step["pool"]})
            prior = agent_runtime.PriorOutputs(entries=entries)

        try:
            seen["output"] = self.call(runtime, step, trace, prior)
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            key_words = step.get("expect", {}).get("error", {}).get("mentions", [])
            seen["error"] = describe_error(error, key_words)

        concurrent = self.case.get("concurrent", [])
        requests = [normalise.model_request(*request) for request in self.server.requests]
        for name, items in (("tool_calls", calls), ("model_requests", requests)):
            seen[name] = sorted(items, key=normalise.canonical) if concurrent else list(items)
        seen["events"] = normalise.events(trace, concurrent, self.alias)
        if peaks := {tool.ref: tool.peak for tool in tools if "meet" in tool.script}:
            seen["peak_overlap"] = peaks
        if prior is not None:
            seen["banked"] = {self.alias(fp): output for fp, output in prior.banked.items()}
            self.pool.update(prior.banked)
        ignored = self.case.get("ignore", [])
        if "error_class" in ignored and "error" in seen:
            seen["error"] = {"mentions": seen["error"]["mentions"]}
        return {k: v for k, v in seen.items() if k not in ignored and v != []}, message


def first_difference(expected, actual, where):
    """Say where two JSON values first differ, or return None if they do not."""
    if normalise.canonical(expected) == normalise.canonical(actual):
        return None
    if isinstance(expected, dict) and isinstance(actual, dict) and set(expected) == set(actual):
        pairs = [(expected[key], actual[key], f"{where}.{key}") for key in expected]
        return next(filter(None, (first_difference(*pair) for pair in pairs)))
    if isinstance(expected, list) and isinstance(actual, list):
        ends = ["<end of list>"]
        for index, pair in enumerate(zip(expected + ends, actual + ends, strict=False)):
            if difference := first_difference(*pair, f"{where}[{index}]"):
                return difference
    expected, actual = normalise.canonical(expected), normalise.canonical(actual)
    return f"{where}\n      expected {expected[:600]}\n      got      {actual[:600]}"


@contextlib.contextmanager
def scratch_directory():
    previous = os.getcwd()
    with tempfile.TemporaryDirectory(prefix="flow-case-") as directory:
        os.chdir(directory)
        try:
            yield
        finally:
            os.chdir(previous)


@contextlib.contextmanager
def time_limit(seconds):
    def expire(*_):
        raise CaseTimeout

    if not hasattr(signal, "SIGALRM"):
        yield
        return
    signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def dump(value, depth=0):
    """JSON with one line for each file, reply, call and event."""
    flat = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, (dict, list)) or len(flat) < 80 or depth > 4:
        return flat
    if isinstance(value, list):
        deeper = depth + 1 if depth == 1 else 5
        lines, brackets = [dump(item, deeper) for item in value], "[]"
    else:
        deeper = 5 if depth == 1 else depth + 1
        lines, brackets = [f"{dump(k)}: {dump(v, deeper)}" for k, v in value.items()], "{}"
    body = ",\n".join(lines).replace("\n", "\n  ")
    return f"{brackets[0]}\n  {body}\n{brackets[1]}"


def run_case(path, server, binary, record):
    """Check or re-record one case file, and return its problems."""
    case = json.loads(path.read_text(encoding="utf-8"))
    runner = CaseRunner(case, server, binary)
    problems = []
    with scratch_directory(), time_limit(CASE_SECONDS):
        write_files(case["files"])
        for number, step in enumerate(case["steps"], 1):
            seen, message = runner.observe(step)
            expected = step.get("expect", {})
            if record:
                # Key words are chosen by hand: a recording must still contain them all.
                key_words = expected.get("error", {}).get("mentions", [])
                expected = copy.deepcopy(seen)
                if key_words:
                    expected.setdefault("error", {})["mentions"] = key_words
                step["expect"] = expected
            found = [
                first_difference(expected.get(key, "<none>"), seen.get(key, "<none>"), key)
                for key in {**expected, **seen}
            ]
            if any(found):
                problems += [f"step {number}: {text}" for text in [*found, message] if text]
    if record and not problems:
        path.write_text(dump(case) + "\n", encoding="utf-8")
    return problems


def confine_providers(server):
    """Drop real provider keys and settings, and point every base URL at the server."""
    for name in [name for name in os.environ if name.startswith(PROVIDER_PREFIXES)]:
        del os.environ[name]
    os.environ.update(server.base_urls(), NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "cases")
    parser.add_argument("-k", "--filter", default="", help="only cases with this in their name")
    parser.add_argument("--binary", type=os.path.abspath, help="passed as Runtime(binary=...)")
    parser.add_argument("--record", action="store_true", help="rewrite the expectations")
    args = parser.parse_args()

    paths = [p for p in sorted(args.folder.resolve().glob("*.json")) if args.filter in p.stem]
    if not paths:
        parser.error("no cases found")
    failed = 0
    with ModelServer() as server:
        confine_providers(server)
        for path in paths:
            try:
                problems = run_case(path, server, args.binary, args.record)
            except CaseTimeout:
                problems = [f"still running after {CASE_SECONDS} s"]
            except Exception as error:
                problems = [f"could not be run: {error!r}"]
            if problems:
                failed += 1
                print(f"FAIL {path.stem}", *problems, sep="\n    ", flush=True)
    print(f"{len(paths) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
