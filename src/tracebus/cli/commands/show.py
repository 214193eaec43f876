import json
import shlex
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from tracebus.cli._describing import (
    failures_with_ancestors,
    heading_of,
    joined,
    outcome_of,
    step_tree_lines,
    title_of,
)
from tracebus.cli._finding import named_run
from tracebus.cli._options import DirectoryOption, JsonOption, RunArgument
from tracebus.cli._terminal import (
    json_text,
    local_time,
    paint,
    print_json,
    warn_of_gaps,
    working,
)
from tracebus.programs import RecordedProgram, describe_ending, stored_program
from tracebus.store import (
    Run,
    Step,
    counted,
    entry_result,
    entry_steps,
    find_step,
    printable,
    run_record,
    step_record,
    walk,
)

# --json has the rest.
_LONGEST_VALUE = 1000
_MOST_PRINTED_LINES = 5
_MOST_ENTRIES = 10


def command(
    run: RunArgument = None,
    step: Annotated[
        int | None, typer.Option(metavar="N", help="Print that step whole, and no tree.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show only that many levels.")
    ] = None,
    failures: Annotated[
        bool, typer.Option("--failures", help="Show only what failed, and the steps around it.")
    ] = False,
    show_all: Annotated[bool, typer.Option("--all", help="Fold no stretch of like steps.")] = False,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a run as a tree, with durations, tokens and errors.

    \b
    Examples:
      tracebus show
      tracebus show a1b2 --failures
      tracebus show a1b2 --step 7
      tracebus show traces/run_a1b2c3d4 --json
    """
    found = named_run(run, directory)
    if step is not None:
        return _print_step(found, find_step(found, step), as_json=as_json)
    with working("Reading"):
        roots = found.tree()
    steps = [each for each, _ in walk(roots)]
    program = stored_program(found)
    if as_json:
        sys.stdout.writelines(_json_pieces(found, roots, program, depth, failures))
    else:
        print(heading_of(found))
        for name, text in _ends(roots, program):
            print(paint(name.ljust(7), dim=True), printable(text, _LONGEST_VALUE))
        lines = step_tree_lines(roots, depth=depth, only_failures=failures, fold=not show_all)
        sys.stdout.writelines(f"{line}\n" for line in lines)
    warn_of_gaps(found, steps)


def _print_step(run: Run, step: Step, *, as_json: bool) -> None:
    record = step_record(step)
    if step.snapshot_id:
        record["memory"] = run.memory(step.snapshot_id)
    if as_json:
        return print_json(record)
    print(joined(title_of(step), outcome_of(step), local_time(step.start_time)))
    texts = {
        field: json.dumps(record[field], ensure_ascii=False, indent=2)
        for field in ("input", "output", "metadata", "memory")
        if record.get(field) not in (None, {})
    }
    if step.error:
        texts["error"] = step.error.traceback or str(step.error)
    for field, text in texts.items():
        print(f"\n{paint(field, bold=True)}")
        sys.stdout.writelines(f"{printable(line, len(line))}\n" for line in text.split("\n"))


def _ends(roots: list[Step], program: RecordedProgram | None) -> Iterator[tuple[str, str]]:
    """What went into the run, and what came out."""
    if program:
        ending = f"  ({describe_ending(program.exit_code)})" if program.exit_code else ""
        yield "command", shlex.join(program.command) + ending
        lines = program.output.splitlines()
        if earlier := len(lines[:-_MOST_PRINTED_LINES]):
            yield "printed", f"({counted(earlier, 'earlier line')})"
        yield from (("printed", line) for line in lines[-_MOST_PRINTED_LINES:])
    for step in entry_steps(roots)[:_MOST_ENTRIES]:
        yield "input", json.dumps(step.input, ensure_ascii=False)
        if step.status == "success":
            yield "output", json.dumps(entry_result(step), ensure_ascii=False)


def _json_pieces(
    run: Run,
    roots: list[Step],
    program: RecordedProgram | None,
    levels: int | None,
    only_failures: bool,
) -> Iterator[str]:
    """Without recursion, since steps can nest more deeply than the json module allows."""
    record = run_record(run)
    for step in entry_steps(roots)[:1]:
        record |= {"input": step.input, "output": entry_result(step)}
    if program:
        record |= {"command": program.command, "exit_code": program.exit_code}
        record["stdout"] = program.output
    yield json_text(record)[:-1] + ', "steps": ['
    previous = -1
    kept = failures_with_ancestors(roots) if only_failures else None
    for step, depth in walk(roots):
        if (levels and depth >= levels) or (kept is not None and step not in kept):
            continue
        if depth <= previous:
            yield "]}" * (previous - depth + 1) + ","
        yield "\n" + json_text(step_record(step))[:-1] + ', "children": ['
        previous = depth
    yield "]}" * (previous + 2) + "\n"
