"""Record what an LLM agent did, replay it offline, and read the run back.

    @tracebus.tool
    def search(query): ...

    with tracebus.session() as run:      # Writes a run folder.
        search("kettles")
    with tracebus.replay(run.path):      # Returns the recorded result; `search` does not run.
        search("kettles")
    tracebus.load_run(run.path).steps()

`session`, or `init` and `stop`, open a run. `tool`, `llm_wrapper`, `instrument`, `boundary` and
`step` add steps to it. `subscribe` and `listen` hand you its events as they happen.

Each name loads its subpackage on first use, so the pytest plugin costs other projects nothing.
"""

import importlib
from typing import TYPE_CHECKING

_NAMES_BY_ROOM = {
    "bus": "BatchSink Listener Sink Statistics Subscription aflush flush listen subscribe",
    "events": "Charge ErrorInfo Event MemoryUpdated Notice RunFinished RunLabelled RunStarted "
    "StepFinished StepStarted Usage",
    "integrations": "ASGIMiddleware instrument uninstrument",
    "recorder": "Session StepContext bind boundary entry init label llm_wrapper retry_block "
    "session step stop tool update_memory",
    "replayer": "Replay ReplayDivergence ReplayError replay",
    "store": "Run RunFolderError Step load_run",
    "values": "Masking",
}
_ROOM_OF = {name: room for room, names in _NAMES_BY_ROOM.items() for name in names.split()}

if TYPE_CHECKING:
    from tracebus.bus import (
        BatchSink as BatchSink,
        Listener as Listener,
        Sink as Sink,
        Statistics as Statistics,
        Subscription as Subscription,
        aflush as aflush,
        flush as flush,
        listen as listen,
        subscribe as subscribe,
    )
    from tracebus.events import (
        Charge as Charge,
        ErrorInfo as ErrorInfo,
        Event as Event,
        MemoryUpdated as MemoryUpdated,
        Notice as Notice,
        RunFinished as RunFinished,
        RunLabelled as RunLabelled,
        RunStarted as RunStarted,
        StepFinished as StepFinished,
        StepStarted as StepStarted,
        Usage as Usage,
    )
    from tracebus.integrations import (
        ASGIMiddleware as ASGIMiddleware,
        instrument as instrument,
        uninstrument as uninstrument,
    )
    from tracebus.recorder import (
        Session as Session,
        StepContext as StepContext,
        bind as bind,
        boundary as boundary,
        entry as entry,
        init as init,
        label as label,
        llm_wrapper as llm_wrapper,
        retry_block as retry_block,
        session as session,
        step as step,
        stop as stop,
        tool as tool,
        update_memory as update_memory,
    )
    from tracebus.replayer import (
        Replay as Replay,
        ReplayDivergence as ReplayDivergence,
        ReplayError as ReplayError,
        replay as replay,
    )
    from tracebus.store import (
        Run as Run,
        RunFolderError as RunFolderError,
        Step as Step,
        load_run as load_run,
    )
    from tracebus.values import Masking as Masking
else:
    # Hidden from type checkers, to which `__getattr__` would make any misspelt name valid.
    __all__ = sorted(_ROOM_OF)

    def __getattr__(name: str) -> object:
        if name not in _ROOM_OF:
            raise AttributeError(f"module 'tracebus' has no attribute {name!r}")
        room = importlib.import_module(f"tracebus.{_ROOM_OF[name]}")
        return globals().setdefault(name, getattr(room, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
