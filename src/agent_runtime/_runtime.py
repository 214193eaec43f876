"""`Runtime`: chooses an engine, and runs bundles on it."""

import collections
import functools
import logging
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from tracebus import sinks
from tracebus.bus import is_async
from tracebus.concurrency import defer_ctrl_c, run_in_thread
from tracebus.recorder import active_interceptor, ask_to_run, joined_run

from . import _engine
from ._blocking import HandBack, run_blocking
from ._bundle.load import (
    InvalidBundle,
    cached_bundle,
    load_bundle,
    refuse_warnings,
    validate_bundle,
)
from ._bundle.model import Bundle
from ._command import choose_command, validate_with
from ._delivery import OnEvent, ThreadDelivery, delivery_to
from ._failure import printable
from ._feed import Feed
from ._job import Job
from ._recording import FlowSteps
from ._replaying import use_copies
from ._tools import Tool, Toolbox
from ._types import FileInput, PriorOutputs
from ._values import Object, admit

if TYPE_CHECKING:
    from ._mcp import McpConnection

F = TypeVar("F", bound=Callable[..., Any])
StrPath = str | os.PathLike[str]

_log = logging.getLogger("agent_runtime")


class Runtime:
    """Runs `.agent` bundles. One instance can serve many runs at once.

    Bundles run in this process, unless *binary* or `AGENT_RUNTIME_BIN` names an executable, or
    *isolated* asks for the bundled one. *env* is laid over `os.environ` for the engine and its
    model clients. A run joins the current recording; with none open it makes its own, which is
    written under *trace_dir* or `TRACEBUS_DIR` if either is set.
    """

    def __init__(
        self,
        binary: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        *,
        isolated: bool = False,
        trace_dir: StrPath | None = None,
    ) -> None:
        self._command = choose_command(binary, isolated)
        self._env = collections.ChainMap(_checked_env(env or {}), os.environ)
        self._trace_dir = trace_dir
        self._tools: dict[str, Tool] = {}
        self._connections: list[McpConnection] = []

    def tool(
        self,
        name: str,
        version: str = "v1",
        *,
        schema: Mapping[str, Any] | None = None,
        description: str = "",
    ) -> Callable[[F], F]:
        """Return a decorator that registers a plain or async function as `name@version`.

        The function gets its arguments as keywords, converted to their annotations where they
        can be, and returns a dict. A model is shown *description* and *schema*, the JSON Schema of
        the arguments, or else the function's docstring and annotations.
        """
        if not isinstance(schema, Mapping | None):
            raise TypeError(f"schema must be a JSON Schema as a dict, not {schema!r}.")
        if not isinstance(name, str):
            raise TypeError('A tool needs a name: write @rt.tool("name").')

        def register(function: F) -> F:
            if not callable(function):
                raise TypeError(f"The tool {name!r} must be a function, not {function!r}.")
            self._tools[f"{name}@{version}"] = Tool(
                function, None if schema is None else admit(dict(schema)), description
            )
            return function

        return register

    def mcp_tools(
        self,
        server: str | Sequence[str],
        *,
        prefix: str = "",
        version: str = "v1",
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Register each tool of an MCP server as `{prefix}{name}@{version}`, and list those.

        *server* is a command, which is started with the variables *env*, or a URL, which is sent
        *headers*. The connection lasts until `close`, or the program's end. It needs the extra
        `mcp`, and raises `RuntimeError` if the server cannot be reached.
        """
        sinks.require_extra("mcp", "mcp")
        from ._mcp import McpConnection

        connection = McpConnection(server, env or {}, headers or {})
        self._connections.append(connection)
        for tool in connection.tools:
            about = {
                "schema": tool["inputSchema"],
                "description": tool.get("description") or tool["name"],
            }
            self.tool(prefix + tool["name"], version, **about)(
                connection.function_for(tool["name"])
            )
        return [f"{prefix}{tool['name']}@{version}" for tool in connection.tools]

    def close(self) -> None:
        """Disconnect from the servers of `mcp_tools`."""
        while self._connections:
            self._connections.pop().close()

    def validate(self, bundle: StrPath, *, strict: bool = False) -> None:
        """Raise `RuntimeError` listing a bundle's errors. Warnings are logged, unless *strict*
        makes them errors too.
        """
        if self._command:
            warnings = validate_with(self._command, os.path.abspath(bundle), self._env)
            refuse_warnings(warnings, warnings if strict else [])
        else:
            warnings = validate_bundle(bundle, strict=strict).warnings
        _warn(bundle, warnings)

    def run(
        self,
        bundle: StrPath,
        inputs: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
        start_at: str | None = None,
        stop_after: str | None = None,
        seed_outputs: Mapping[str, Any] | None = None,
        prior_outputs: PriorOutputs | None = None,
        advisory_inputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        checkpoint: StrPath | None = None,
        resume: StrPath | None = None,
        answers: Mapping[str, Any] | None = None,
        stream_tokens: bool = False,
    ) -> dict[str, Any]:
        """Run the bundle in the folder *bundle* and return its outputs. A loop may be running.

        *inputs* are JSON values or `FileInput`s, by name. *on_event* gets each `TraceEvent` on this
        thread; if it raises, the run stops and the exception comes out here.

        *start_at* names the first node, and *seed_outputs* gives the outputs of earlier ones. With
        *stop_after*, the run ends after that node and returns every node's output. *prior_outputs*
        turns on reuse, which ignores the inputs named in *advisory_inputs*. The run is saved to the
        file *checkpoint* as it goes, and goes on from the file *resume* without repeating a call
        that has finished. *answers* are to its open questions, by their ids. With *stream_tokens*,
        *on_event* also gets a model's text as it arrives.

        Raises `RunPaused` if a tool waits for an answer,
        `RunError` if the flow fails, `TimeoutError` after *timeout* seconds,
        `MissingAPIKeyError` or another `RuntimeError` if the flow cannot start or its engine dies,
        and `TypeError` if an input is not JSON.
        """
        options = (start_at, stop_after, seed_outputs, prior_outputs, advisory_inputs)
        arun = functools.partial(
            self.arun,
            timeout=timeout,
            checkpoint=checkpoint,
            resume=resume,
            answers=answers,
            stream_tokens=stream_tokens,
        )

        async def main(hand_back: HandBack) -> Object:
            callback: Any = on_event
            if callable(on_event) and not is_async(on_event):
                callback = ThreadDelivery(on_event, hand_back)
            return await arun(bundle, inputs, callback, *options)

        return run_blocking(main)

    async def arun(
        self,
        bundle: StrPath,
        inputs: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
        start_at: str | None = None,
        stop_after: str | None = None,
        seed_outputs: Mapping[str, Any] | None = None,
        prior_outputs: PriorOutputs | None = None,
        advisory_inputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        checkpoint: StrPath | None = None,
        resume: StrPath | None = None,
        answers: Mapping[str, Any] | None = None,
        stream_tokens: bool = False,
    ) -> dict[str, Any]:
        """Like `run`, on asyncio or trio. Cancelling it stops the flow and any child process.

        Async tools and *on_event*, which may be async, run on the caller's loop.
        """
        defer_ctrl_c(Runtime.arun)
        deliver = delivery_to(on_event)
        _check_types(inputs, prior_outputs, timeout)
        if resume and (inputs or start_at or seed_outputs):
            raise ValueError(
                "resume= takes the inputs and the starting point from the checkpoint. "
                "Leave out inputs, start_at and seed_outputs."
            )
        if answers and not resume:
            raise ValueError("answers= needs resume=, the checkpoint of the run that has asked.")
        if isinstance(advisory_inputs, str):
            advisory_inputs = [advisory_inputs]
        given = inputs or {}
        files = {name: value.path for name, value in given.items() if isinstance(value, FileInput)}
        job = Job(
            bundle=os.path.abspath(bundle),
            run_id=str(uuid.uuid4()),
            env=self._env,
            inputs=admit({name: value for name, value in given.items() if name not in files}),
            files=files,
            start_at=start_at,
            stop_after=stop_after,
            seed_outputs=admit(dict(seed_outputs)) if seed_outputs else None,
            prior_outputs=prior_outputs,
            advisory_inputs=tuple(advisory_inputs or ()),
            checkpoint=Path(checkpoint).absolute() if checkpoint else None,
            resume=Path(resume).absolute() if resume else None,
            answers=admit(dict(answers or {})),
            stream_tokens=stream_tokens and deliver is not None,
        )
        if (checkpoint or resume) and (replay := active_interceptor()):
            use_copies(job, replay)
        tools = Toolbox(self._tools)
        async with joined_run("flow", self._trace_dir) as scope:
            feed = Feed(FlowSteps(scope, job, tools), deliver)
            try:
                result = await self._drive_within(timeout, job, tools, feed)
            except BaseException as error:
                await feed.recording.close(error)
                raise
            await feed.recording.close(result)
        return result

    async def _drive_within(
        self, timeout: float | None, job: Job, tools: Toolbox, feed: Feed
    ) -> Object:
        with anyio.move_on_after(timeout):
            return await feed.accompany(functools.partial(self._drive, job, tools, feed))
        raise TimeoutError(f"The flow {job.bundle!r} did not finish within {timeout} s.")

    async def _drive(self, job: Job, tools: Toolbox, feed: Feed) -> Object:
        if not self._command:
            loaded = await _obtain_bundle(job.bundle)
            with _engine.Journal(job) as journal:
                state = await _engine.prepare(loaded, job, tools, journal)
                return await _engine.execute(
                    loaded,
                    job,
                    tools,
                    state,
                    journal,
                    feed.emit,
                    feed.perform,
                    can_leave_loop=feed.can_leave_loop,
                )

        ask_to_run("A flow on a subprocess engine")

        from ._reader import run_in_subprocess

        try:
            bundle = await _obtain_bundle(job.bundle)
        except InvalidBundle:
            bundle = None  # The executable is the judge of that.
        if bundle:
            _engine.refuse_stop_within(bundle.flows[bundle.entry], job)
        return await run_in_subprocess(self._command, job, bundle, tools, feed)


def _checked_env(env: Mapping[str, StrPath]) -> dict[str, str]:
    for name, value in env.items():
        if not isinstance(value, str | os.PathLike):
            raise TypeError(f"env[{name!r}] must be a string, not {type(value).__name__}.")
    return {name: os.fspath(value) for name, value in env.items()}


def _check_types(inputs: object, prior_outputs: object, timeout: object) -> None:
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs must be a dict by name, not {type(inputs).__name__}.")
    if not isinstance(prior_outputs, PriorOutputs | None):
        raise TypeError(
            f"prior_outputs must be PriorOutputs(entries=...), not {type(prior_outputs).__name__}."
        )
    if not isinstance(timeout, int | float | None):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}.")


def _load_and_warn(path: StrPath) -> Bundle:
    bundle = load_bundle(path)
    _warn(path, bundle.warnings)
    return bundle


def _warn(bundle: StrPath, warnings: list[str]) -> None:
    for warning in warnings:
        _log.warning("%s: %s", os.path.basename(os.path.abspath(bundle)), printable(warning))


async def _obtain_bundle(path: str) -> Bundle:
    return cached_bundle(path) or await run_in_thread(_load_and_warn, path)
