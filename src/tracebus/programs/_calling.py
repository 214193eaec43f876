"""Calling an entry function again, with the input that a run has stored.

The user names the function. The run gives only data, and the classes that the module has loaded.
"""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NoReturn

import msgspec

from tracebus import recorder
from tracebus.integrations import instrument
from tracebus.programs._entries import SERVER_ERRORS, calls_to_repeat, request_of
from tracebus.programs._launch import say
from tracebus.store import (
    CallRecord,
    Step,
    load_run,
    printable,
    stored_call,
    stored_json,
)
from tracebus.values import NotFaithful, Rebuilder

_CANNOT_CALL_EXIT_CODE = 2


def call_again(path: str, reference: str, *tools: str) -> None:
    """The whole work of the process that ``calling_command`` starts."""
    run = load_run(path)
    recorder.active_interceptor()  # The replay covers what the module does as it is imported.
    if tools:
        instrument(tools=tools)
    sys.argv = [reference]
    function = _find(reference)
    marked = function if recorder.is_entry(function) else recorder.entry(function)
    steps = calls_to_repeat(run, reference)
    calls = [_arguments(function, reference, step) for step in steps]
    request = request_of(run)
    # Errors that its caller dealt with, as a server does with a 404, did not fail the run.
    handled = {step.error.type for step in steps if step.error and run.status == "success"}
    raised: Exception | None = None
    # A run that was opened around the function goes on after it, as until a response is sent.
    with recorder.session(metadata=request) if request or handled else nullcontext():
        for args, kwargs in calls:
            try:
                _finish(marked(*args, **kwargs), is_request=bool(request))
            except Exception as error:
                if type(error).__qualname__ not in handled:
                    raise
                raised = raised or error
    if raised:
        raise raised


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
    if response.status_code in SERVER_ERRORS:
        raise RuntimeError(f"The response has the status {response.status_code}.")


def _give_up(problem: str) -> NoReturn:
    say(printable(problem, limit=2000))
    sys.exit(_CANNOT_CALL_EXIT_CODE)
