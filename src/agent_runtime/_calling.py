"""A flow's tool and model calls, as calls of the recorder."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from tracebus.recorder import Call, InterceptorError, OpenStep, aperform

from ._failure import Failure, describe
from ._providers.exchange import ModelReply
from ._tools import tool_output


async def perform_in(step: OpenStep, request: object, run: Callable[[], Awaitable[Any]]) -> Any:
    """Make the call for which the flow has started *step*, unless an interceptor answers it."""
    is_model = step.phase == "reason"
    call = Call("model" if is_model else "tool", step.name, request, source="flow", step=step)
    ran = False

    def run_for_real() -> Awaitable[Any]:
        nonlocal ran
        ran = True
        return run()

    try:
        result = await aperform(call, run_for_real)
        if not ran:
            result = _model_reply(result, step) if is_model else tool_output(result)
    except InterceptorError:
        raise
    except Exception as error:
        # The step keeps the cause of a failure. Its text, which a model may be shown, goes beside.
        record = step.record
        if record and isinstance(error, Failure) and not record.failure_text:
            record.failure_text = step.recording.text(str(error))
        if ran or not record:
            raise
        cause = None if isinstance(error, Failure) else error
        raise Failure(record.failure_text or describe(error)) from cause
    if is_model and step.record:
        step.record.result = step.recording.capture(msgspec.to_builtins(result))
    return result


def _model_reply(answer: object, step: OpenStep) -> ModelReply:
    if isinstance(answer, str):
        return ModelReply(answer, tool_calls=[], truncated=False, usage={})
    if "overrides" in step.metadata:
        from tracebus.replayer import ReplayError

        raise ReplayError(f"The override for a flow's model call must be text, not {answer!r}.")
    return msgspec.convert(answer, ModelReply)
