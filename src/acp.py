"""The recording API of `tracebus`, under the name that programs written for acp-sdk import.

`acp.tool` is `tracebus.tool`, and so on: see `help(tracebus)`, and prefer it in new code.

agent-client-protocol also owns `import acp`. This must stay a single file: the two then share no
path, and Python prefers their package. Type checkers find this file through `acp-stubs/`.
"""

from typing import TYPE_CHECKING

import tracebus
from tracebus import (
    ASGIMiddleware,
    Masking,
    Session,
    StepContext,
    bind,
    boundary,
    entry,
    flush,
    init,
    instrument,
    label,
    llm_wrapper,
    retry_block,
    session,
    step,
    stop,
    tool,
    uninstrument,
    update_memory,
)

if TYPE_CHECKING:
    from tracebus import Replay, ReplayDivergence, ReplayError, replay
else:
    # The replayer loads on first use.
    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(tracebus, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "ASGIMiddleware",
    "Masking",
    "Replay",
    "ReplayDivergence",
    "ReplayError",
    "Session",
    "StepContext",
    "bind",
    "boundary",
    "entry",
    "flush",
    "init",
    "instrument",
    "label",
    "llm_wrapper",
    "replay",
    "retry_block",
    "session",
    "step",
    "stop",
    "tool",
    "uninstrument",
    "update_memory",
]
