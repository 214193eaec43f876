"""Mending the tool logs that a power cut took.

Syncing each log would make the collector several times slower. A log only repeats its step's line,
which is synced, so those that the system may not have written out yet are checked at the start.
"""

import contextlib
import logging
from collections.abc import Iterable
from pathlib import Path

from tracebus.store import (
    META,
    STEPS,
    TOOLS,
    FolderWriter,
    RunFolderError,
    load_run,
    log_text,
    step_finished,
    sync,
)

# Ten times what Linux and macOS let a write wait in memory.
_SECONDS_AT_RISK = 300

logger = logging.getLogger("tracebus")


def restore_recent_logs(folders: Iterable[Path]) -> None:
    """Mend those of *folders* that were written last. Call it before any is written again."""
    written: dict[Path, float] = {}
    for folder in folders:
        with contextlib.suppress(OSError):  # Run folders can be deleted at any time.
            written[folder] = (folder / STEPS).stat().st_mtime
    since = max(written.values(), default=0) - _SECONDS_AT_RISK
    for folder, time in written.items():
        try:
            if time >= since and (folder / META).exists():
                _LogMender(folder).mend()
        except (OSError, RunFolderError) as error:
            logger.warning("The tool logs of %s could not be checked: %s", folder, error)


class _LogMender(FolderWriter):
    def mend(self) -> None:
        run, logs, mended = load_run(self.path), self._logs_by_number(), set()
        calls = (s for s in run.steps() if s.phase == "tool" and s.duration_ms is not None)
        for number, step in enumerate(calls, 1):
            call = step_finished(step, run.id)
            if number not in logs or logs[number].read_bytes() != log_text(call):
                self._create_folder(TOOLS)
                self._tool_calls = number - 1
                self.write_tool_logs([call])
                mended.add(number)
        if mended:
            # By the next start, this run may no longer be among the last.
            paths = [log for number, log in self._logs_by_number().items() if number in mended]
            for path in (*paths, self.path / TOOLS, self.path):
                sync(path)

    def _logs_by_number(self) -> dict[int, Path]:
        logs = (self.path / TOOLS).glob("*.log")
        numbered = ((log.stem.rpartition("_")[2], log) for log in logs)
        return {int(number): log for number, log in numbered if number.isdecimal()}
