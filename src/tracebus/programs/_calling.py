"""Calling an entry function again, with the input that a run has stored.

The user names the function. The run gives only data, and the classes that the module has loaded.
"""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import msgspec

from tracebus import recorder
from tracebus.integrations import instrument
from tracebus.programs._launch import ProgramError, say
from tracebus.store import (
    CallHeader,
    CallRecord,
    Run,
    Step,
    entry_steps,
    load_run,
    printable,
    stored_call,
    stored_json,
)
from tracebus.values import NotFaithful, Rebuilder

_CANNOT_CALL_EXIT_CODE = 2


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
        name = reference.replace(":", ".").rpartition(".")[2]
        steps = [step for step in steps if step.name == name]
    if steps:
        return steps
    if places:
        raise ProgramError(f"{run.id} has several entry functions. Name one: {', '.join(places)}")
    raise ProgramError(
        f"{run.id} has no stored input. Mark the agent's entry function with @tracebus.entry, and "
        "record it again."
    )


def call_again(path: str, reference: str, *tools: str) -> None:
    """The whole work of the process that ``calling_command`` starts."""
    run = load_run(path)
    recorder.active_interceptor()  # The replay covers what the module does as it is imported.
    if tools:
        instrument(tools=tools)
    sys.argv = [reference]
    function = _find(reference)
    for step in calls_to_repeat(run, reference):
        args, kwargs = _arguments(function, reference, step)
        marked = function if recorder.is_entry(function) else recorder.entry(function)
        _finish(marked(*args, **kwargs))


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


def _finish(result: Any) -> None:
    async def finish_async() -> None:
        outcome = await result if inspect.isawaitable(result) else result
        if inspect.isasyncgen(outcome):
            async for _ in outcome:
                pass

    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        import asyncio

        asyncio.run(finish_async())
    elif inspect.isgenerator(result):
        list(result)


def _give_up(problem: str) -> NoReturn:
    say(printable(problem, limit=2000))
    sys.exit(_CANNOT_CALL_EXIT_CODE)
