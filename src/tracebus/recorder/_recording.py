"""A run that is being recorded.

Its start is published once, when it is created, and its end once, by whoever removes it from
``open_recordings``. If Ctrl-C interrupts its creation, it either ends as a failure or leaves no
trace. Steps may still be published after its end, by work that outlives it.
"""

import contextlib
import itertools
import logging
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from msgspec import Raw

from tracebus.bus import Channel, Subscription, close_all, start_for_run
from tracebus.concurrency import Waits, block, inside_sink
from tracebus.events import (
    NULL,
    PHASES,
    STATUSES,
    Event,
    MemoryUpdated,
    RunFinished,
    RunLabelled,
    RunStarted,
    event_clock,
)
from tracebus.recorder._chance import ChanceLog
from tracebus.recorder._settings import Settings, resolve_masking
from tracebus.sinks import RunFiles, forward_from_environment
from tracebus.store import checked_label, claim_folder, new_run_id
from tracebus.values import (
    LONG_VALUE_BYTES,
    Captured,
    Histories,
    Masking,
    capture,
    describe_error,
    freeze,
    freeze_text,
)

logger = logging.getLogger("tracebus")

_MOST_REMEMBERED_NAMES = 1000

# This process's runs that have not finished. A dict, for its order and its atomic removal.
open_recordings: dict["Recording", bool] = {}


class _Muted(Channel):
    """Code inside a sink is not recorded, or a sink could feed itself without end."""

    heard = False

    def publish(self, event: Event) -> None:
        pass


class _MaskedNames(dict[str, str]):
    """Looking a name up masks it. Names repeat, so the first ones are remembered."""

    def __init__(self, masking: Masking) -> None:
        self._masking = masking

    def __missing__(self, name: str) -> str:
        masked = freeze_text(name, self._masking)
        if len(self) < _MOST_REMEMBERED_NAMES and type(name) is str and len(name) < 200:
            self[name] = masked
        return masked


class Recording:
    """Get one from ``open_run``. Its folder is there after :meth:`lines_written`.

    *parent* is the run that this one continues in a forked child, and whose sinks it shares.
    """

    #: On the class, whether ``instrument()`` is in force. On a run, whether it has been.
    instrumented = False
    chance: ChanceLog | None = None
    _histories: Histories | None = None

    def __init__(
        self, settings: Settings, *, on_this_loop: bool = False, parent: "Recording | None" = None
    ) -> None:
        muted = inside_sink.get()
        self.settings = settings
        self.instrumented = Recording.instrumented
        self.masking = resolve_masking(settings.masking)
        self.pid = os.getpid()
        self.snapshot_id: str | None = None
        self.step_ids = itertools.count(1)
        self.waits_for_steps = settings.durability != "batch"
        # After `stop`, code whose context still points here is outside this run.
        self.stopped = False
        self.is_session = False
        # Whether the process's exit is this run's natural end, and not an interruption.
        self.lasts_until_exit = parent is not None
        # The interceptor under which it was opened, if any.
        self.interceptor: object = None
        # In a forked child, the run that has taken this one's place.
        self.continuation: Recording | None = None
        self.masked_names = _MaskedNames(self.masking)
        self.path: Path | None = None
        self.subscriptions: tuple[Subscription, ...] = ()
        # Called when the run is about to end, to finish steps that nothing else would.
        self.before_end: dict[Callable[[], None], bool] = {}
        # The steps that have had a long input, by name. None stands for the memory.
        self.long_values: set[str | None] = set()
        self._files: RunFiles | None = None
        self._snapshot_numbers = itertools.count(1)
        self._warned: set[str] = set()

        if not muted:
            forward_from_environment()
        self.id = new_run_id()
        self._owns_sinks = parent is None
        if parent:
            self.subscriptions = parent.subscriptions
        elif not muted:
            self.subscriptions = tuple(
                Subscription(sink, drain_timeout=settings.drain_timeout)
                for sink in settings.sinks or ()
            )
        event = None
        try:
            sinks = start_for_run(self.subscriptions, on_this_loop=on_this_loop)
            if settings.directory and not muted:
                self._open_folder(settings.directory)
            self.channel = _Muted() if muted else Channel(self._files, sinks)
            event = self._beginning()
            open_recordings[self] = True
            self.channel.publish(event)
        except BaseException as error:  # Ctrl-C, or no folder in strict mode.
            if event and event.seq:
                self.finish("failure", error=error)
            else:
                self._withdraw()
            raise

    def _open_folder(self, directory: Path) -> None:
        self.path, error = claim_folder(directory)
        self.id = self.path.name
        fsync = self.settings.durability == "fsync"
        self._files = RunFiles(self.path, tool_logs=self.settings.tool_logs, fsync=fsync)
        if error:
            self._files.writer.report(error)
            self.raise_if_broken()

    def _withdraw(self) -> None:
        """Leave nothing of a run that nobody has heard of."""
        open_recordings.pop(self, None)
        self._closing_sinks(blocking=True)
        if self.path:
            with contextlib.suppress(OSError):
                self.path.rmdir()

    def _beginning(self) -> RunStarted:
        settings = self.settings
        tools = (getattr(tool, "__name__", tool) for tool in settings.tools or ())
        return RunStarted(
            self.id,
            0,
            event_clock.now(),
            settings.source,
            agent_version=self.text(settings.agent_version),
            llm=self.text(settings.llm),
            seed=settings.seed,
            tools=tuple(map(self.text, tools)),
            tags=tuple(map(self.text, settings.tags or ())),
            metadata_json=self.freeze(dict(settings.metadata or {})),
            host=socket.gethostname(),
            pid=self.pid,
            instrumented=self.instrumented,
        )

    def freeze(self, value: object) -> Raw:
        """Nothing is encoded for a run that has no folder and no sink."""
        return freeze(value, self.masking) if self.path or self.channel.has_receivers else NULL

    def freeze_long(self, value: object) -> Any:
        """Like :meth:`freeze`, for one of the ``long_values``. It may be a ``SplitJson``."""
        self._histories = histories = self._histories or Histories(self.masking)
        return histories.freeze(value)

    def note_size(self, name: str | None, frozen: Raw) -> None:
        if len(frozen) >= LONG_VALUE_BYTES and len(self.long_values) < _MOST_REMEMBERED_NAMES:
            self.long_values.add(name)

    def capture(self, value: object) -> Captured:
        """Like :meth:`freeze`, for a value that may have to be made again."""
        return (
            capture(value, self.masking) if self.path or self.channel.has_receivers else Captured()
        )

    def text(self, value: object) -> str:
        """A name or a status as masked text."""
        return self.masked_names[value] if type(value) is str else freeze_text(value, self.masking)

    def update_memory(self, memory: object, step_id: int | None) -> None:
        self.raise_if_broken()
        frozen = self.freeze_long(memory) if None in self.long_values else self.freeze(memory)
        self.note_size(None, frozen)
        snapshot_id = f"snap_{next(self._snapshot_numbers):03}"
        event = MemoryUpdated(self.id, 0, event_clock.now(), "acp", snapshot_id, step_id, frozen)
        self.channel.publish(event)
        self.snapshot_id = snapshot_id  # Only now: no line may precede its snapshot.
        if self.waits_for_steps:
            block(self.lines_written())

    def label(self, name: object, value: object, note: object) -> None:
        label = checked_label(name, value, note, self.masking)
        now, source = event_clock.now(), self.settings.source
        self.channel.publish(
            RunLabelled(self.id, 0, now, source, label.name, label.value, label.note)
        )
        if self.waits_for_steps or self not in open_recordings:
            block(self.lines_written())

    def check_word(self, kind: Literal["phase", "status"], word: object) -> None:
        """An unknown word need not stop the agent: raise in strict mode, else warn once."""
        known = PHASES if kind == "phase" else STATUSES
        if isinstance(word, str) and word in known:
            return
        message = f"{word!r} is not a known {kind}: use one of {', '.join(known)}."
        if self.settings.strict:
            raise StrictValueError(message)
        if message not in self._warned and len(self._warned) < 100:
            self._warned.add(message)
            logger.warning("%s It is recorded as given.", message)

    def raise_if_broken(self) -> None:
        if self.settings.strict and self._files and (error := self._files.writer.error):
            raise RuntimeError(
                f"The run cannot be written to {self.path} ({error}), and strict mode is on. Free "
                "some space, or choose another folder with trace_dir= or TRACEBUS_DIR."
            ) from error

    def lines_written(self) -> Waits:
        return self._files.lines_written() if self._files else iter(())

    def all_written(self) -> Waits:
        return self._files.all_written() if self._files else iter(())

    def finish(
        self,
        status: str,
        *,
        reason: object = None,
        error: BaseException | None = None,
        blocking: bool = True,
    ) -> Waits:
        """Publish the run's end, once, and return the waits that drain its folder and sinks."""
        if self.pid != os.getpid():  # In a forked child, the run that ends is the child's own.
            own = self.continuation
            if own is None or own.pid != os.getpid():
                return iter(())
            return own.finish(status, reason=reason, error=error)
        for finish_step in list(self.before_end):
            finish_step()
        self._histories = None
        event = None
        if self in open_recordings:
            event = RunFinished(
                self.id,
                0,
                event_clock.now(),
                self.settings.source,
                status,
                None if reason is None else self.text(reason),
                None if error is None else describe_error(error, self.masking),
                self.instrumented,
            )
        try:
            if event:
                self._publish_end(event)
            sinks = self._closing_sinks(blocking=blocking)
        except BaseException:
            if self not in open_recordings:  # Nobody else will close its sinks.
                self._closing_sinks(blocking=True)
            raise
        return itertools.chain(self.all_written(), sinks)

    def _publish_end(self, event: RunFinished) -> None:
        try:
            del open_recordings[self]  # Not `pop`, after which Ctrl-C could come before the `try`.
        except KeyError:
            return
        try:
            self.channel.publish(event)
        except BaseException:
            if not event.seq:
                self.channel.publish(event)
            raise

    def _closing_sinks(self, *, blocking: bool) -> Waits:
        return close_all(self.subscriptions if self._owns_sinks else (), blocking=blocking)


def mark_runs_instrumented(in_force: bool) -> None:
    """Such runs hold every call, so a replay may refuse whatever else reaches the world."""
    Recording.instrumented = in_force
    for recording in list(open_recordings) if in_force else ():
        recording.instrumented = True


class StrictValueError(RuntimeError, ValueError):
    """Strict mode raises RuntimeError, and a bad argument is a ValueError."""
