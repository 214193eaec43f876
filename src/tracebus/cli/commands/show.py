import json
import shlex
import sys
from collections.abc import Iterator

from tracebus.cli._describing import agent_of, joined, outcome_of, title_of, totals_of
from tracebus.cli._options import DirectoryOption, JsonOption, RunArgument
from tracebus.cli._terminal import json_text, local_time, paint, paint_status, warn_of_gaps, working
from tracebus.programs import RecordedProgram, describe_ending, stored_program
from tracebus.store import (
    Run,
    Step,
    counted,
    entry_result,
    entry_steps,
    find_run,
    printable,
    run_record,
    step_record,
    walk,
)

# Deeper steps are printed at this depth, or a long chain would take quadratic space.
_DEEPEST_INDENT = 100
# --json has the rest.
_LONGEST_VALUE = 1000
_MOST_PRINTED_LINES = 5
_MOST_ENTRIES = 10


def command(
    run: RunArgument = None, directory: DirectoryOption = None, as_json: JsonOption = False
) -> None:
    """Print a run as a tree, with durations, tokens and errors.

    \b
    Examples:
      tracebus show
      tracebus show a1b2
      tracebus show traces/run_a1b2c3d4 --json
    """
    found = find_run(run, directory)
    with working("Reading"):
        roots = found.tree()
    program = stored_program(found)
    if as_json:
        sys.stdout.writelines(_json_pieces(found, roots, program))
    else:
        print(_heading(found))
        for name, text in _ends(roots, program):
            print(paint(name.ljust(7), dim=True), printable(text, _LONGEST_VALUE))
        sys.stdout.writelines(_tree_lines(roots))
    warn_of_gaps(found)


def _heading(run: Run) -> str:
    name = paint(printable(run.id), bold=True)
    title = joined(name, paint_status(run.status), local_time(run.start_time), agent_of(run))
    error = "\n" + paint(printable(run.error), "red") if run.error else ""
    return f"{title}\n{totals_of(run)}{error}"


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


def _tree_lines(roots: list[Step]) -> Iterator[str]:
    last_at_depth = roots[-1:]
    indents = [""]
    for step, depth in walk(roots):
        del last_at_depth[depth + 1 :], indents[depth + 1 :]
        indent, is_last = indents[depth], step is last_at_depth[depth]
        line = joined(title_of(step), outcome_of(step, unsaid="success"))
        yield paint(indent + ("└─ " if is_last else "├─ "), dim=True) + line + "\n"
        last_at_depth += step.children[-1:]
        indents.append(indent + ("   " if is_last else "│  ") * (depth < _DEEPEST_INDENT))


def _json_pieces(run: Run, roots: list[Step], program: RecordedProgram | None) -> Iterator[str]:
    """Without recursion, since steps can nest more deeply than the json module allows."""
    record = run_record(run)
    for step in entry_steps(roots)[:1]:
        record |= {"input": step.input, "output": entry_result(step)}
    if program:
        record |= {"command": program.command, "exit_code": program.exit_code}
        record["stdout"] = program.output
    yield json_text(record)[:-1] + ', "steps": ['
    previous = -1
    for step, depth in walk(roots):
        if depth <= previous:
            yield "]}" * (previous - depth + 1) + ","
        yield "\n" + json_text(step_record(step))[:-1] + ', "children": ['
        previous = depth
    yield "]}" * (previous + 2) + "\n"
