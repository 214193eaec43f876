"""The command line, and the files that it names."""

import argparse
import contextlib
import os
import pkgutil
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from .._failure import nearest
from .._files import read_object
from .._job import TOKENS_VARIABLE, Job, is_run_id
from .._runtime import Runtime
from .._tools import Toolbox
from .._values import Object, parse_json, parse_object

# Each flag takes the next argument as its value. Those marked True can be repeated.
_FLAGS = {
    "--input": ("NAME=VALUE", True, "a text input; NAME=@PATH passes a file"),
    "--inputs-file": ("FILE", True, 'typed inputs, as {"inputs": {...}}; --input wins'),
    "--tool": ("REF[=URL|=JSON]", True, "a tool: POSTed to URL, or a stub returning JSON or {}"),
    "--tools": ("MODULE:NAME", False, "the tools of that Runtime, called in this process"),
    "--trace": ("FILE", False, "write the events to FILE, one JSON object a line"),
    "--data-dir": ("DIR", False, "stream events to stdout, and keep the run in DIR/runs/ID/"),
    "--run-id": ("ID", False, "the run's id; required with --data-dir"),
    "--from": ("NODE", False, "start at NODE"),
    "--to": ("NODE", False, "stop after NODE, and print every node's output"),
    "--seed": ("FILE", False, 'outputs to start with, as {"seed_outputs": {...}}'),
    "--checkpoint": ("FILE", False, "save the run to FILE after each step"),
    "--resume": ("FILE", False, "go on from the checkpoint in FILE"),
    "--answer": ("ID=VALUE", True, "answer an open question with JSON, text, or @FILE of JSON"),
    "--prior-outputs": ("FILE", False, "reuse prompt and router outputs from this pool"),
    "--prior-outputs-out": ("FILE", False, "write the reusable outputs of this run to FILE"),
    "--advisory": ("INPUT", True, "an input that does not affect reuse"),
}


class UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="agent-runtime",
        description="Check and run .agent bundles.",
        epilog="The exit code is 0 for success, 1 for any failure and 3 for a paused run. "
        "See 'agent-runtime run --help' for the flags.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a bundle and print its outputs",
        usage="%(prog)s BUNDLE [flags]",
        description="Run a bundle. Its outputs go to stdout as JSON, and its progress to stderr.",
        epilog="example: agent-runtime run quote.agent --input sku=A-1 "
        "--tool pricing.get_quote@v1=http://127.0.0.1:8000/quote",
        allow_abbrev=False,
    )
    validate = commands.add_parser("validate", help="list a bundle's errors and warnings")
    validate.add_argument("--strict", action="store_true", help="fail on warnings too")
    graph = commands.add_parser("graph", help="print a bundle's flows as a Mermaid chart")
    commands.add_parser("version", help="print the version (also --version, -v)")
    for command in (run, validate, graph):
        command.add_argument("bundle", metavar="BUNDLE", help="the bundle's folder")
    for flag, (value, repeatable, text) in _FLAGS.items():
        if repeatable:
            help_text = f"{text} (repeatable)"
            run.add_argument(flag, metavar=value, help=help_text, action="append", default=[])
        else:
            run.add_argument(flag, metavar=value, help=text)
    if argv and argv[0] in ("--version", "-v"):
        argv = ["version"]
    return parser.parse_args(_join_values(argv) if argv and argv[0] == "run" else argv)


def _join_values(argv: Sequence[str]) -> list[str]:
    """Attach each flag's value to it, so that argparse takes a leading dash as text."""
    joined, rest = [], iter(argv)
    for argument in rest:
        if argument in _FLAGS:
            value = next(rest, None)
            joined.append(argument if value is None else f"{argument}={value}")
        elif argument.partition("=")[0] in _FLAGS:
            raise UsageError(f"write {argument.replace('=', ' ', 1)}, with a space after the flag")
        elif argument.startswith("--") and argument != "--help":
            raise UsageError(f"unknown flag {argument!r}.{nearest(argument, _FLAGS)}")
        else:
            joined.append(argument)
    return joined


def read_job(options: argparse.Namespace) -> Job:
    _check_combinations(options)
    inputs: Object = {}
    for file in reversed(options.inputs_file):  # The first wins.
        inputs |= _section(file, "inputs", "--inputs-file")
    texts = {}
    for pair in options.input:
        name, equals, texts[name] = pair.partition("=")
        if not (name and equals):
            raise UsageError(f"--input needs NAME=VALUE, not {pair!r}")
    files = {name: Path(text[1:]) for name, text in texts.items() if text.startswith("@")}
    return Job(
        bundle=options.bundle,
        run_id=options.run_id or str(uuid.uuid4()),
        env=os.environ,
        inputs={name: value for name, value in (inputs | texts).items() if name not in files},
        files=files,
        start_at=getattr(options, "from"),
        stop_after=options.to,
        seed_outputs=_section(options.seed, "seed_outputs", "--seed") if options.seed else None,
        advisory_inputs=options.advisory,
        checkpoint=Path(options.checkpoint) if options.checkpoint else None,
        resume=Path(options.resume) if options.resume else None,
        answers=dict(map(_answer, options.answer)),
        stream_tokens=bool(os.environ.get(TOKENS_VARIABLE)),
    )


def _answer(pair: str) -> tuple[str, Any]:
    name, equals, text = pair.partition("=")
    if not (name and equals):
        raise UsageError(f"--answer needs ID=VALUE, not {pair!r}")
    if text.startswith("@"):
        try:
            return name, parse_json(Path(text[1:]).read_bytes())
        except ValueError as error:
            raise UsageError(f"--answer {name}: {text[1:]!r} is not JSON: {error}") from None
    with contextlib.suppress(ValueError):
        return name, parse_json(text)
    return name, text


def read_functions(options: argparse.Namespace) -> Toolbox:
    if not options.tools:
        return Toolbox({})
    sys.path.insert(0, os.getcwd())
    try:
        runtime = pkgutil.resolve_name(options.tools)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"--tools {options.tools}: {error}") from None
    if not isinstance(runtime, Runtime):
        raise UsageError(f"--tools must name a Runtime, as in app:rt, not {options.tools!r}")
    return Toolbox(runtime._tools)


def read_tools(options: argparse.Namespace) -> dict[str, str | Object]:
    """Return each tool's URL, or the fixed output of its stub."""
    tools: dict[str, str | Object] = {}
    for pair in options.tool:
        ref, _, value = pair.partition("=")
        target = value if value.startswith(("http://", "https://")) else parse_object(value or "{}")
        if target is None:
            raise UsageError(f"--tool {ref}: {value!r} is neither an http(s) URL nor a JSON object")
        tools[ref] = target
    return tools


def _check_combinations(options: argparse.Namespace) -> None:
    read_tools(options)  # So that a bad --tool is named before the bundle is read.
    if options.data_dir and not options.run_id:
        raise UsageError("--data-dir needs --run-id")
    if options.run_id and not is_run_id(options.run_id):
        raise UsageError(f"--run-id must be usable as one folder's name, unlike {options.run_id!r}")
    if options.advisory and not (options.prior_outputs or options.prior_outputs_out):
        raise RuntimeError("--advisory needs --prior-outputs or --prior-outputs-out")
    if options.answer and not options.resume:
        raise UsageError("--answer needs --resume")
    starts = (options.input, options.inputs_file, options.seed, getattr(options, "from"))
    if options.resume and any(starts):
        raise RuntimeError(
            "--resume cannot be combined with --input, --inputs-file, --from or --seed: "
            "the checkpoint holds those"
        )


def _section(file: str, key: str, flag: str) -> Object:
    content = read_object(Path(file), f"the {flag} file")
    section = next((value for name, value in content.items() if name.lower() == key), None)
    if not isinstance(section, dict | None) or (content and section is None and key not in content):
        raise RuntimeError(f'the {flag} file {file!r} must hold {{"{key}": {{...}}}}')
    return section or {}
