"""LangChain runnables and LangGraph graphs."""

import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ecp._hosts import finish_on_hook_loop
from ecp.adaptors._core import Adaptor, Turn, TurnOutcome, current_turn, harmless
from ecp.adaptors._reading import (
    ToolCall,
    calls_in,
    content_of,
    first,
    first_text,
    flatten,
    items,
    last_content,
    structured_text,
    tool_call,
    total,
)
from tracebus.events import Usage
from tracebus.models import langchain_usage, read_usage, value_at

if TYPE_CHECKING:
    BaseCallbackHandler = object
else:
    try:
        from langchain_core.callbacks import BaseCallbackHandler
    except ImportError:  # Fixtures replay without the framework.
        BaseCallbackHandler = object

__all__ = ["ECPLangChainAdapter"]

# The attributes through which a runnable holds others.
_PARTS = (
    *("bound", "runnable", "runnables", "fallbacks", "steps", "steps__", "mapper"),
    *("nodes", "builder", "branches", "default", "tools", "tools_by_name"),
)


class ECPLangChainAdapter(Adaptor, BaseCallbackHandler):
    """Makes a LangChain *runnable* or graph an agent called *name*, for ``ecp.serve`` or ``step``.

    Each step invokes it with the text, as a user's message if it is a graph whose state has
    ``messages``, or with what *input_mapper* makes of the text. The adaptor is also that run's
    callback handler: its ``on_`` methods are for LangChain to call.
    """

    _LIBRARIES = ("langchain_core", "langgraph.pregel")
    _EMPTY_CONTEXT = ""
    run_inline = True  # On an executor, callbacks could arrive out of order.

    def __init__(
        self,
        runnable: Any,
        name: str = "LangChainAgent",
        input_mapper: Callable[[str], Any] | None = None,
    ) -> None:
        super().__init__(name)
        self.runnable = runnable
        self.input_mapper = input_mapper or self._default_input
        self._turns: dict[object, Turn] = {}  # By the id of each of LangChain's open runs.

    def _default_input(self, input_text: str) -> Any:
        channels = value_at(_unwrapped(self.runnable), "channels")
        if not (isinstance(channels, dict) and "messages" in channels):
            return input_text
        from langchain_core.messages import HumanMessage

        return {"messages": [HumanMessage(input_text)]}

    def _invoke(self, input_text: str, turn: Turn) -> Any:
        runnable, mapped = self.runnable, self.input_mapper(input_text)
        config: dict[str, Any] = {"callbacks": [self]}
        checkpointer = value_at(_unwrapped(runnable), "checkpointer")
        if checkpointer and not value_at(runnable, "config", "configurable", "thread_id"):
            config["configurable"] = {"thread_id": str(uuid.uuid4())}
        try:
            if type(checkpointer).__name__.startswith("Async") or _is_async_only(runnable, set()):
                return finish_on_hook_loop(runnable.ainvoke(mapped, config=config))
            return runnable.invoke(mapped, config=config)
        finally:
            for run_id, owner in list(self._turns.items()):
                if owner is turn:
                    del self._turns[run_id]

    def _read(self, response: Any, turn: Turn) -> TurnOutcome:
        thoughts, calls, usages = [], [], []
        for kind, payload in turn.events:
            if kind == "on_llm_end":
                thoughts += _texts(payload)
                calls += calls_in(_requested_calls(payload))
                usages.append(_usage(payload))
            elif kind == "tool_call":
                calls += calls_in(payload)
        return TurnOutcome(_answer(response, turn), thoughts, calls, total(usages))

    def _turn(self, details: Mapping[str, Any]) -> Turn | None:
        """The context tells, except on a bare thread that was handed the run's config."""
        run_id = details.get("run_id")
        turn = self._turns.get(run_id) or self._turns.get(details.get("parent_run_id"))
        turn = turn or current_turn.get()
        while turn and turn.adaptor is not self:
            turn = turn.outer
        if turn and run_id:
            self._turns[run_id] = turn
        return turn

    @harmless
    def on_chain_start(self, *_: Any, **details: Any) -> None:
        """LangChain callback: note which ECP step the run belongs to."""
        self._turn(details)

    @harmless
    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        """LangChain callback: note which ECP step the call belongs to."""
        self._turn(details)

    @harmless
    def on_llm_start(self, serialized: Any, prompts: Any, **details: Any) -> None:
        """LangChain callback: note which ECP step the call belongs to."""
        self._turn(details)

    @harmless
    def on_llm_end(self, response: Any, **details: Any) -> None:
        """LangChain callback: report the reply's text, tool calls and usage."""
        calls = calls_in(_requested_calls(response))
        turn = self._turn(details)
        if turn is None:  # Used as a handler outside any step.
            self.captured_thoughts += _texts(response)
            self.captured_tool_calls += calls
            return
        turn.report("on_llm_end", response)
        turn.expected_calls += calls

    def on_llm_error(self, error: BaseException, **details: Any) -> None:
        """LangChain callback: a call that failed has nothing to report."""

    @harmless
    def on_tool_start(self, serialized: Any, input_str: str, **details: Any) -> None:
        """LangChain callback: report the call, unless a model's reply already has."""
        turn = self._turn(details)
        if turn is None:
            return
        inputs = details.get("inputs")
        name = value_at(serialized, "name") or details.get("name") or "tool"
        call = tool_call(name, input_str if inputs is None else inputs)
        if not _claim(turn.expected_calls, call, inputs is None or details.get("tool_call_id")):
            turn.report("tool_call", call)

    def on_tool_end(self, output: Any, **details: Any) -> None:
        """LangChain callback: a tool's result is in its step, and is not reported."""

    on_tool_error = on_llm_error


def _claim(expected: list[ToolCall], call: ToolCall, name_suffices: object) -> bool:
    """Whether a model asked for *call*, which is then reported already.

    Middleware may have changed the arguments of one that came with an id, and a tool that takes
    one string is not shown its arguments by name.
    """
    namesakes = [each for each in list(expected) if each["name"] == call["name"]]
    for candidate in [call, *(namesakes if name_suffices else ())]:
        try:
            expected.remove(candidate)
        except ValueError:
            continue
        return True
    return False


def _generations(response: Any) -> list[Any]:
    return [each for prompt in items(value_at(response, "generations")) for each in items(prompt)]


def _texts(response: Any) -> list[str]:
    generations = _generations(response)
    texts = (
        flatten(value_at(each, "text")) or content_of(value_at(each, "message"))
        for each in generations
    )
    return [text for text in texts if text]


def _requested_calls(response: Any) -> list[Any]:
    calls = []
    for generation in _generations(response):
        parsed = value_at(generation, "message", "tool_calls")
        raw = value_at(generation, "message", "additional_kwargs", "tool_calls")
        calls += items(raw if parsed is None else parsed)
    return calls


def _usage(response: Any) -> Usage | None:
    # Each of several choices for a prompt repeats the usage of the whole request.
    choices = (items(prompt)[:1] for prompt in items(value_at(response, "generations")))
    usage = total(langchain_usage(value_at(choice, "message")) for one in choices for choice in one)
    return usage or read_usage(value_at(response, "llm_output", "token_usage"))


def _role(message: Any) -> str | None:
    role = first_text(message, ("role", "type"))
    return "assistant" if role in ("ai", "AIMessageChunk") else role


def _last_answer(messages: Any) -> str | None:
    messages = items(messages)
    answers = [message for message in messages if _role(message) == "assistant"]
    if not answers or _role(messages[-1]) == "tool":  # A tool may return straight to the user.
        return last_content(messages)
    return content_of(answers[-1])


def _answer(response: Any, turn: Turn) -> str:
    if isinstance(response, Mapping):
        if (structured := response.get("structured_response")) is not None:
            return turn.text_of(structured, structured_text)
        answer, other = (
            _last_answer(response.get("messages")),
            first(response, ("output", "content")),
        )
        if not answer and other is not None:
            return flatten(other) or turn.text_of(other)
    elif isinstance(response, list | tuple):
        answer = _last_answer(response)
    else:
        content = value_at(response, "content")
        answer = flatten(content) if isinstance(content, str | list | tuple) else None
    return turn.text_of(response) if answer is None else answer


def _is_langchain(value: object) -> bool:
    return any(cls.__module__.startswith(("langchain", "langgraph")) for cls in type(value).__mro__)


def _unwrapped(runnable: Any) -> Any:
    """What ``with_retry`` and the like were called on. None for a stand-in."""
    if not _is_langchain(runnable):
        return None
    return _unwrapped(first(runnable, ("bound", "runnable"))) or runnable


def _is_async_only(part: Any, seen: set[int]) -> bool:
    """Whether a node, edge or tool has no plain form. Trying it out would repeat side effects."""
    if isinstance(part, dict | list | tuple):
        members = part.values() if isinstance(part, dict) else part
        return any(_is_async_only(member, seen) for member in members)
    if id(part) in seen or not _is_langchain(part):
        return False
    seen.add(id(part))
    if value_at(part, "func") is None and first(part, ("coroutine", "afunc")):
        return True
    return _is_async_only([value_at(part, name) for name in _PARTS], seen)
