"""ECP 1.0 over JSON-RPC 2.0, without I/O: a message goes in and its answer comes out."""

import logging
import math
import re
import sys
from collections.abc import Callable
from typing import Any, Protocol

from ecp import _json
from ecp._agent import Agent
from ecp._calls import CallLog, start_watched
from ecp._scenario import Scenarios
from ecp._sigterm import Terminated
from ecp.decorators import Result
from tracebus.bus import Waits, is_cancellation
from tracebus.events import ErrorInfo
from tracebus.recorder import Step

PROTOCOL_VERSION = "1.0"
JSON_RPC_VERSION = "2.0"
MAX_MESSAGE_BYTES = 64 * 2**20

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
HOOK_FAILED = -32000
VERSION_UNSUPPORTED_CODE = -32001

_METHODS = ("agent/initialize", "agent/step", "agent/reset")
_VERSION = re.compile(r"(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)")

logger = logging.getLogger("ecp")


class Host(Protocol):
    """Where a transport runs hooks, and how it waits."""

    async def call(self, hook: Callable[..., Any], *args: object) -> Any:
        """Call *hook* in the current context, and await what it returns if that is awaitable."""

    async def wait(self, waits: Waits) -> None: ...


class Refusal(Exception):
    """A message is answered with a JSON-RPC error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    def response(self, id: object = None) -> str:
        error = {"code": self.code, "message": str(self)}
        return _json.encode({"jsonrpc": JSON_RPC_VERSION, "id": id, "error": error})[0]


def parse(data: bytes | bytearray) -> Any:
    try:
        return _json.decode(data)
    except RecursionError:
        raise Refusal(PARSE_ERROR, "Parse error: the JSON is nested too deeply.") from None
    except ValueError as error:
        raise Refusal(PARSE_ERROR, f"Parse error: expected JSON in UTF-8 ({error}).") from None


class Dispatcher:
    """Answers for one agent. Calls of :meth:`answer` may overlap.

    With *resident*, the server outlives a scenario, so each initialize starts the next one.
    """

    def __init__(
        self,
        agent: Agent,
        scenarios: Scenarios,
        host: Host,
        *,
        resident: bool = False,
        reset_on_initialize: bool = False,
    ) -> None:
        self._agent = agent
        self._scenarios = scenarios
        self._host = host
        self._resident = resident
        self._reset_on_initialize = reset_on_initialize

    async def answer(self, message: Any) -> str | None:
        """The response to a parsed message or batch, as ASCII, or None if it gets none."""
        if type(message) is not list or not message:
            return await self._answer_one(message)
        responses = [response for member in message if (response := await self._answer_one(member))]
        return f"[{','.join(responses)}]" if responses else None

    async def _answer_one(self, message: Any) -> str | None:
        if type(message) is not dict:
            return _invalid("a request is a JSON object, and a batch a non-empty array of them")
        if "method" not in message and ("result" in message or "error" in message):
            return None
        id = message.get("id")
        kind = type(id)
        if not (kind is int or kind is str or id is None or (kind is float and math.isfinite(id))):
            return _invalid("id must be a string, a number or null")
        if message.get("jsonrpc") != JSON_RPC_VERSION:
            return _invalid('jsonrpc must be "2.0"', id)
        if type(message.get("method")) is not str:
            return _invalid("method must be a string", id)
        try:
            result = await self._record(message["method"], message.get("params"))
        except Refusal as refusal:
            return refusal.response(id) if "id" in message else None
        if "id" not in message:
            return None
        written_id = id if kind is int else _json.encode(id)[0]
        return f'{{"jsonrpc":"2.0","id":{written_id},"result":{result}}}'

    async def _record(self, method: str, params: Any) -> str:
        """Perform a request as a step, and return its result as JSON once that is on disk."""
        params = {} if params is None else params
        refusal = _refusal(method, params)
        if method == "agent/initialize" and self._resident and not refusal:
            await self._host.wait(self._scenarios.end())
        try:
            scope = self._scenarios.scope()
            calls = CallLog(scope.recording.masking)
            step = start_watched(scope, method, params, calls)
        except RuntimeError as error:  # A strict run that can no longer be written.
            raise Refusal(HOOK_FAILED, _describe(error)) from None
        try:
            if refusal is None:
                with step:
                    result = await self._perform(step, params, calls)
                step.finish(wait=False)
            else:
                step.finish("failure", ErrorInfo("Refusal", str(refusal), "ecp"), wait=False)
        except BaseException as error:
            if _stops_the_server(error):
                step.fail(error, wait=False)
                raise
            step.finish("failure", error, wait=False)
            self._scenarios.hook_failed(step.recording, error)
            logger.info("%s failed.", method, exc_info=error)
            refusal = Refusal(HOOK_FAILED, _describe(error))
        finally:
            calls.close()
        if step.recording.path:  # The evaluator may kill the process as soon as it has its answer.
            await self._host.wait(step.recording.all_written())
        if refusal:
            raise refusal
        return result

    async def _perform(self, step: Step, params: Any, calls: CallLog) -> str:
        agent = self._agent
        if step.name == "agent/step":
            if agent.step_hook is None:
                raise NotImplementedError(
                    f"{type(agent.instance).__name__} has no step hook. Put @on_step on a method."
                )
            hook = getattr(agent.instance, agent.step_hook)
            return _step_result(await self._host.call(hook, params["input"]), step, calls)
        result: object = True
        initializing = step.name == "agent/initialize"
        if initializing:
            step.metadata["target"] = self._scenarios.target
            result = {
                "name": agent.name,
                "protocol_version": PROTOCOL_VERSION,
                "capabilities": agent.capabilities,
            }
        if agent.reset_hook and (self._reset_on_initialize or not initializing):
            await self._host.call(getattr(agent.instance, agent.reset_hook))
        text, step.output = _json.encode(result)
        return text


def _step_result(returned: object, step: Step, calls: CallLog) -> str:
    calls.close()
    result = returned if isinstance(returned, Result) else Result(public_output=str(returned))
    text, step.output = _json.encode(
        {
            "status": result.status,
            "public_output": result.public_output,
            "evaluation_context": result.evaluation_context,
            "private_thought": result.private_thought,
            "tool_calls": calls.tool_calls() if result.tool_calls is None else result.tool_calls,
            "logs": result.logs,
            "usage": calls.usage() if result.usage is None else result.usage,
        }
    )
    step.output["tool_calls"] = calls.for_the_record(step.output["tool_calls"])
    return text


def _refusal(method: str, params: Any) -> Refusal | None:
    if method not in _METHODS:
        known = ", ".join(_METHODS)
        return Refusal(METHOD_NOT_FOUND, f"Unknown method {method[:100]!r}. ECP has {known}.")
    if type(params) is not dict:
        return Refusal(INVALID_PARAMS, "Invalid params: params must be an object.")
    if method == "agent/step" and type(params.get("input")) is not str:
        return Refusal(INVALID_PARAMS, "Invalid params: input must be a string.")
    if method == "agent/initialize" and (version := params.get("protocol_version")) is not None:
        if type(version) is not str or not _VERSION.fullmatch(version):
            return Refusal(
                INVALID_PARAMS,
                'Invalid params: protocol_version must be a string MAJOR.MINOR, such as "1.0".',
            )
        if not version.startswith("1."):
            return Refusal(
                VERSION_UNSUPPORTED_CODE,
                f"VERSION_UNSUPPORTED: this agent speaks {PROTOCOL_VERSION}, not {version[:100]}.",
            )
    return None


def _invalid(reason: str, id: object = None) -> str:
    return Refusal(INVALID_REQUEST, f"Invalid request: {reason}.").response(id)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {_json.as_text(error)}"


def _stops_the_server(error: BaseException) -> bool:
    """As opposed to a hook's own failure, such as ``sys.exit`` or awaiting a cancelled task."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_stops_the_server, error.exceptions))
    asyncio = sys.modules.get("asyncio")
    if asyncio and isinstance(error, asyncio.CancelledError):
        try:
            return bool(asyncio.current_task().cancelling())
        except (AttributeError, RuntimeError):
            return False
    stops = isinstance(error, KeyboardInterrupt | GeneratorExit | Terminated)
    return stops or is_cancellation(error)
