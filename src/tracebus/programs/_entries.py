"""Which calls of an entry function a run holds, and whether calling it again can repeat them."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracebus.programs._cases import failure_of
from tracebus.programs._launch import ProgramError
from tracebus.store import (
    CallHeader,
    Run,
    RunFolderError,
    Step,
    entry_result,
    entry_steps,
    load_run,
    printable,
    run_metadata,
    stored_call,
)

SERVER_ERRORS = range(500, 600)


def calling_command(run: Run, reference: str, tools: Sequence[str] = ()) -> list[str]:
    """The command that calls *reference*, a MODULE:NAME, with the input of *run*."""
    module, _, name = reference.partition(":")
    if not (module and name):
        raise ProgramError(f"--call takes MODULE:NAME, like support:answer, not {reference!r}.")
    calls_to_repeat(run, reference)
    source = "import sys, tracebus.programs; tracebus.programs.call_again(*sys.argv[1:])"
    module = module.removesuffix(".py").replace("/", ".")
    return [sys.executable, "-c", source, str(run.path), f"{module}:{name}", *tools]


def entry_reference(step: Step) -> str:
    return stored_call(step, CallHeader).entry or ""


def calls_to_repeat(run: Run, reference: str) -> list[Step]:
    """Those of the run's only entry function, or else of the one that is named like *reference*."""
    steps = entry_steps(run.tree())
    places = sorted(set(map(entry_reference, steps)))
    if len(places) > 1:
        steps = [step for step in steps if step.name == _function_name(reference)]
    if steps:
        return steps
    if places:
        raise ProgramError(f"{run.id} has several entry functions. Name one: {', '.join(places)}")
    raise ProgramError(
        f"{run.id} has no stored input. Mark the agent's entry function with @tracebus.entry, and "
        "record it again."
    )


def runs_of_other_entries(paths: Sequence[Path], reference: str) -> set[Path]:
    """Empty if no run has an entry function of that name, since it may have been renamed."""
    names: dict[Path, set[str]] = {}
    for path in paths:
        with suppress(RunFolderError):  # Its replay reports that.
            names[path] = {step.name for step in entry_steps(load_run(path).tree())}
    wanted = _function_name(reference)
    if not any(wanted in each for each in names.values()):
        return set()
    return {path for path, each in names.items() if each and wanted not in each}


def _function_name(reference: str) -> str:
    return reference.replace(":", ".").rpartition(".")[2]


def why_unrepeatable(run: Run, reference: str) -> str | None:
    """Why calling the entry function again cannot show whether *run*'s failure is mended."""
    if (failure := failure_of(run)) is None:
        return None
    steps = calls_to_repeat(run, reference)
    if any(step.status == "failure" for step in steps):
        return None
    if request_of(run) and any(_may_fail_when_sent(entry_result(step)) for step in steps):
        return None
    return (
        f"{run.id} failed outside its entry function ({printable(failure, 200)}), so calling that "
        "does not repeat the failure. Move @tracebus.entry to a function that includes that code."
    )


def request_of(run: Run) -> dict[str, Any] | None:
    """Its method and path, if the ASGI middleware made it."""
    metadata, keys = run_metadata(run), {"method", "path"}
    if keys <= metadata.keys():
        return {key: metadata[key] for key in sorted(keys)}
    return None


def _may_fail_when_sent(stored: object) -> bool:
    if isinstance(stored, dict):
        return "headers" in stored and stored.get("status_code") in SERVER_ERRORS
    return isinstance(stored, str) and stored.endswith("Response>")  # A stream's stand-in.
