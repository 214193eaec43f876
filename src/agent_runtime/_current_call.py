"""What a running tool can learn of its call, and how it asks a person."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from tracebus.concurrency import BackgroundCall

from ._commuter import Commuter
from ._values import Object, admit, export

# A tool that waits for an answer returns an object with this one key. So does an HTTP tool.
QUESTION_KEY = "agent_runtime.question"


class CallContext(Struct):
    """What the engine tells the tools about one call. The Go binary tells them nothing."""

    span_id: str = ""
    key: Callable[[], str] | None = None
    answers: Sequence[Any] = ()  # To the questions that this call has asked so far.
    commuter: Commuter | None = None
    questions_asked: int = 0
    open_question: Object | None = None
    #: A plain tool's call on its thread, where it outlasts a cancellation.
    on_thread: BackgroundCall | None = None


class Unanswered(BaseException):
    """Ends a tool that has to wait. It is no `Exception`, so that the tool does not catch it."""


current_call: ContextVar[CallContext | None] = ContextVar("agent_runtime.call", default=None)


def idempotency_key() -> str:
    """Inside a tool, return a key to pass to a payment API or another service that acts once.

    It is the same whenever this call of this run is made again with the same arguments: after a
    resume, an answer or a retry. It differs from that of every other call.
    """
    key = _current("idempotency_key").key
    assert key
    return key()


def ask(question: str, *, choices: Sequence[Any] = (), details: Any = None) -> Any:
    """Inside a tool, ask a person and return the answer, which is a JSON value.

    With no answer yet, the tool ends here. The rest of the flow goes as far as it can, and then
    the run raises `RunPaused`. Once it is resumed with the answer, the tool runs again from its
    start, so ask before doing anything. With *choices*, no other answer is accepted. *details* is
    any JSON value that helps the person decide.
    """
    call = _current("ask")
    if not isinstance(question, str) or isinstance(choices, str):
        raise TypeError('Write ask("A question?"), or ask("A question?", choices=["yes", "no"]).')
    call.questions_asked += 1
    if call.questions_asked <= len(call.answers):
        return export(call.answers[call.questions_asked - 1])
    call.open_question = admit({"text": question, "choices": list(choices), "details": details})
    raise Unanswered(question)


def _current(function: str) -> CallContext:
    call = current_call.get()
    if call is None:
        raise RuntimeError(f"{function}() works only inside a tool that a flow has called.")
    if call.key is None:
        raise RuntimeError(f"{function}() needs the bundled engine, and not the Go binary.")
    return call


def question_in(output: Object) -> Object | None:
    asked = output.get(QUESTION_KEY) if len(output) == 1 else None
    return asked if isinstance(asked, dict) else None
