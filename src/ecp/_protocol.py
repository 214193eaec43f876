"""ECP 1.0 over JSON-RPC 2.0, without I/O: a message goes in and its answer comes out.

A request gets exactly one answer, and a notification none. Whatever a hook raises becomes an error
response, unless it stops the server. A request's steps are on disk before it is answered, since
the evaluator may kill the process as soon as it has its answer.
"""

import logging
import math
import re
from collections.abc import Callable
from typing import Any, Protocol

from ecp import _json
from ecp._agent import Agent
from ecp._calls import CallLog
from ecp._hosts import Exhausted
from ecp._scenario import Scenarios
from ecp._sigterm import SigtermReceived
from ecp.decorators import Result
from tracebus.concurrency import Waits, is_cancellation, is_stray_cancellation

PROTOCOL_VERSION = "1.0"
JSON_RPC_VERSION = "2.0"
MAX_MESSAGE_BYTES = 64 * 2**20
# A batch's answer can be 70 times as long as the batch.
_MOST_IN_BATCH = 10_000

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


class RefusedRequest(Exception):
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
        raise RefusedRequest(PARSE_ERROR, "Parse error: the JSON is nested too deeply.") from None
    except ValueError as error:
        raise RefusedRequest(
            PARSE_ERROR, f"Parse error: expected JSON in UTF-8 ({error})."
        ) from None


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

    async def answer(self, message: Any, *, in_batch: bool = False) -> str | None:
        """The response to a parsed message or batch, as ASCII, or None if it gets none."""
        if type(message) is not dict:
            if in_batch or type(message) is not list or not message:
                return _invalid("a request is a JSON object, and a batch a non-empty array of them")
            if len(message) > _MOST_IN_BATCH:
                return _invalid(f"a batch may have at most {_MOST_IN_BATCH:,} members")
            responses = [await self.answer(member, in_batch=True) for member in message]
            return f"[{','.join(filter(None, responses))}]" if any(responses) else None
        id, method = message.get("id"), message.get("method")
        if "method" not in message and ("result" in message or "error" in message):
            return None
        kind = type(id)
        if not (kind is int or kind is str or id is None or (kind is float and math.isfinite(id))):
            return _invalid("id must be a string, a number or null")
        if message.get("jsonrpc") != JSON_RPC_VERSION:
            return _invalid('jsonrpc must be "2.0"', id)
        if type(method) is not str:
            return _invalid("method must be a string", id)
        try:
            result = await self._perform(method, message.get("params"))
        except RefusedRequest as refusal:
            return refusal.response(id) if "id" in message else None
        if "id" not in message:
            return None
        written_id = id if kind is int else _json.encode(id)[0]
        return f'{{"jsonrpc":"2.0","id":{written_id},"result":{result}}}'

    async def _perform(self, method: str, params: Any) -> str:
        """Return a request's result as JSON, or raise RefusedRequest."""
        params = {} if params is None else params
        refusal = _refusal(method, params)
        if method == "agent/initialize" and self._resident and not refusal:
            await self._host.wait(self._scenarios.end())
        request = None
        try:
            request = self._scenarios.begin(method, params)
            if refusal:
                request.refuse(str(refusal))
            else:
                with request.scope:
                    if method == "agent/step":
                        returned = await self._host.call(self._agent.step(), params["input"])
                        result = _step_result(returned, request.calls)
                    else:
                        result = await self._start_afresh(method)
                text, written = _json.encode(result)
                request.succeed(written)
        except BaseException as raised:
            error = (isinstance(raised, Exhausted) and raised.__cause__) or raised
            stopping = _stops_the_server(error)
            if request:
                request.fail(error, cancelled=stopping)
            if stopping:
                raise
            logger.info("%s failed.", method, exc_info=error)
            refusal = RefusedRequest(HOOK_FAILED, f"{type(error).__name__}: {_json.as_text(error)}")
        if request and request.scope.recording.path:
            await self._host.wait(request.scope.recording.all_written())
        if refusal:
            raise refusal
        return text

    async def _start_afresh(self, method: str) -> Any:
        agent, resetting = self._agent, method == "agent/reset"
        if agent.reset_hook and (resetting or self._reset_on_initialize):
            await self._host.call(getattr(agent.instance, agent.reset_hook))
        return resetting or {
            "name": agent.name,
            "protocol_version": PROTOCOL_VERSION,
            "capabilities": agent.capabilities,
        }


def _step_result(returned: object, calls: CallLog) -> Any:
    result = returned if isinstance(returned, Result) else Result(public_output=str(returned))
    return {
        "status": result.status,
        "public_output": result.public_output,
        "evaluation_context": result.evaluation_context,
        "private_thought": result.private_thought,
        "tool_calls": calls.tool_calls() if result.tool_calls is None else result.tool_calls,
        "logs": result.logs,
        "usage": calls.usage() if result.usage is None else result.usage,
    }


def _refusal(method: str, params: Any) -> RefusedRequest | None:
    if method not in _METHODS:
        known = ", ".join(_METHODS)
        return RefusedRequest(
            METHOD_NOT_FOUND, f"Unknown method {method[:100]!r}. ECP has {known}."
        )
    if type(params) is not dict:
        return RefusedRequest(INVALID_PARAMS, "Invalid params: params must be an object.")
    if method == "agent/step" and type(params.get("input")) is not str:
        return RefusedRequest(INVALID_PARAMS, "Invalid params: input must be a string.")
    if method == "agent/initialize" and "protocol_version" in params:
        version = params["protocol_version"]
        if type(version) is not str or not _VERSION.fullmatch(version):
            return RefusedRequest(
                INVALID_PARAMS,
                'Invalid params: protocol_version must be a string MAJOR.MINOR, such as "1.0".',
            )
        if not version.startswith("1."):
            return RefusedRequest(
                VERSION_UNSUPPORTED_CODE,
                f"VERSION_UNSUPPORTED: this agent speaks {PROTOCOL_VERSION}, not {version[:100]}.",
            )
    return None


def _invalid(reason: str, id: object = None) -> str:
    return RefusedRequest(INVALID_REQUEST, f"Invalid request: {reason}.").response(id)


def _stops_the_server(error: BaseException) -> bool:
    """A hook's own failure does not, even ``sys.exit`` or awaiting a cancelled task."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_stops_the_server, error.exceptions))
    stops = isinstance(error, KeyboardInterrupt | GeneratorExit | SigtermReceived)
    return stops or (is_cancellation(error) and not is_stray_cancellation(error))
