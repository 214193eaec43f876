"""Calling an entry function again, with the input that a run has stored.

The user names the function. The run gives only data, and the classes that the module has loaded.
"""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from tracebus import recorder
from tracebus.integrations import instrument
from tracebus.programs._cases import failure_of
from tracebus.programs._launch import ProgramError, say
from tracebus.store import (
    CallHeader,
    CallRecord,
    Run,
    RunFolderError,
    Step,
    entry_result,
    entry_steps,
    load_run,
    printable,
    stored_call,
    stored_json,
)
from tracebus.values import NotFaithful, Rebuilder

_CANNOT_CALL_EXIT_CODE = 2
_SERVER_ERRORS = range(500, 600)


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
    steps, failure = calls_to_repeat(run, reference), failure_of(run)
    if failure is None or any(step.status == "failure" for step in steps):
        return None
    if _request_of(run) and any(_may_fail_when_sent(entry_result(step)) for step in steps):
        return None
    return (
        f"{run.id} failed outside its entry function ({printable(failure, 200)}), so calling that "
        "does not repeat the failure. Move @tracebus.entry to a function that includes that code."
    )


def _request_of(run: Run) -> dict[str, Any] | None:
    """Its method and path, if the ASGI middleware made it."""
    metadata, keys = run.meta.get("metadata"), {"method", "path"}
    if isinstance(metadata, dict) and keys <= metadata.keys():
        return {key: metadata[key] for key in sorted(keys)}
    return None


def _may_fail_when_sent(stored: object) -> bool:
    if isinstance(stored, dict):
        return "headers" in stored and stored.get("status_code") in _SERVER_ERRORS
    return isinstance(stored, str) and stored.endswith("Response>")  # A stream's stand-in.


def call_again(path: str, reference: str, *tools: str) -> None:
    """The whole work of the process that ``calling_command`` starts."""
    run = load_run(path)
    recorder.active_interceptor()  # The replay covers what the module does as it is imported.
    if tools:
        instrument(tools=tools)
    sys.argv = [reference]
    function = _find(reference)
    marked = function if recorder.is_entry(function) else recorder.entry(function)
    calls = [_arguments(function, reference, step) for step in calls_to_repeat(run, reference)]
    # A request's run lasts until its response has been sent.
    request = _request_of(run)
    with recorder.session(metadata=request) if request else nullcontext():
        for args, kwargs in calls:
            _finish(marked(*args, **kwargs), is_request=bool(request))


def _find(reference: str) -> Any:
    module, _, name = reference.partition(":")
    try:
        return pkgutil.resolve_name(reference)
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        missing = getattr(error, "name", None) or module
        if missing not in (*name.split("."), module, module.partition(".")[0]):
            raise  # The module's own fault.
        _give_up(f"{reference} cannot be found from {os.getcwd()}: {error}.")


def _arguments(
    function: Callable[..., Any], reference: str, step: Step
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    shape = stored_call(step, CallRecord).input_shape
    given = msgspec.json.decode(stored_json(step, "input"))
    try:
        given = Rebuilder(NotFaithful).rebuild(given, shape) if shape else given
    except NotFaithful as why:
        _give_up(
            f"The stored input cannot be made again: {why}. Put @tracebus.entry on a function "
            "that takes plain data, dataclasses or pydantic models."
        )
    signature = inspect.signature(function)
    if "self" in signature.parameters and "self" not in given:
        _give_up(f"{reference} is a method. Name it on an object, as in MODULE:agent.{step.name}.")
    if unknown := given.keys() - signature.parameters.keys():
        _give_up(f"{reference} no longer takes {', '.join(sorted(unknown))}.")
    bound = inspect.BoundArguments(signature, given)
    return bound.args, bound.kwargs


def _finish(result: Any, *, is_request: bool) -> None:
    def is_response(value: object) -> bool:
        return is_request and callable(value) and hasattr(value, "status_code")

    async def finish_async() -> None:
        outcome = await result if inspect.isawaitable(result) else result
        if inspect.isasyncgen(outcome):
            async for _ in outcome:
                pass
        elif is_response(outcome):
            await _send(outcome)

    if inspect.isawaitable(result) or inspect.isasyncgen(result) or is_response(result):
        import asyncio

        asyncio.run(finish_async())
    elif inspect.isgenerator(result):
        list(result)


async def _send(response: Any) -> None:
    """Run an ASGI response to its end, for a client that stays and discards it."""
    import asyncio

    async def discard(message: object) -> None:
        pass

    never_receive = asyncio.Future
    await response({"type": "http", "method": "GET", "headers": []}, never_receive, discard)
    if response.status_code in _SERVER_ERRORS:
        raise RuntimeError(f"The response has the status {response.status_code}.")


def _give_up(problem: str) -> NoReturn:
    say(printable(problem, limit=2000))
    sys.exit(_CANNOT_CALL_EXIT_CODE)
