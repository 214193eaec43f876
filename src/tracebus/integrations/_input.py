"""What ``input()`` returns is a call of the kind ``input``, so a replay needs no typing."""

import builtins
import sys
from collections.abc import Callable
from typing import Any

from tracebus.integrations._hooks import Patches, is_instrumented
from tracebus.integrations._printing import output_not_compared
from tracebus.recorder import Call, StepOptions, find_scope, perform

_OPTIONS = StepOptions(phase="observe")


def install(patches: Patches) -> None:
    patches.wrap(builtins, "input", _recorded)


def _recorded(real_input: Callable[..., str]) -> Callable[..., str]:
    def input(*prompt: Any) -> str:
        if not is_instrumented() or _is_debugger_asking() or find_scope() is None:
            return real_input(*prompt)
        asked = False

        def ask() -> str:
            nonlocal asked
            asked = True
            return real_input(*prompt)

        text, answer = "".join(map(str, prompt)), None
        try:
            answer = perform(Call("input", "input", {"prompt": text}, options=_OPTIONS), ask)
        finally:
            if not asked:
                _show_exchange(text, answer)
        return answer

    return input


def _is_debugger_asking() -> bool:
    """A breakpoint in a replay must reach the user, and so must Python's own prompt."""
    frame = sys._getframe(2)
    asker = type(frame.f_locals.get("self"))
    return any(base.__module__ in ("bdb", "code") for base in asker.__mro__)


def _show_exchange(prompt: str, answer: str | None) -> None:
    """As it looked in the recording, where only a terminal showed what was typed."""
    typed = f"{answer}\n" if answer is not None and sys.stdout.isatty() else ""
    with output_not_compared():  # In the recording, the prompt was a part of the call.
        print(prompt, typed, sep="", end="", flush=True)
