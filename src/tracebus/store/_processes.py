"""Telling whether the process that wrote a run still lives, though process ids are used again."""

import contextlib
import os
import re
import socket
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tracebus.store._lines import parse_time

# Places in /proc/PID/stat, counted from the field after the program's name.
_STATE, _FLAGS, _START_TICKS = 0, 6, 19
_FORKED_WITHOUT_EXEC = 0x40

# The time of booting is known only to the second, and moves when the clock is corrected.
_CLOCK_SLACK_SECONDS = 2


def own_process_start() -> str | None:
    """What tells this process from every other that has had its id. None without /proc."""
    try:
        return _own_process_start(os.getpid())
    except OSError:
        return None


def is_forked_copy() -> bool:
    """Whether Linux says that this process was forked, and has started no program since."""
    try:
        return bool(int(_status("self")[_FLAGS]) & _FORKED_WITHOUT_EXEC)
    except OSError:
        return False


def writer_is_gone(meta: Mapping[str, Any]) -> bool:
    """Whether the process that *meta* names is known to have ended."""
    pid, is_local = meta.get("pid"), meta.get("host") == socket.gethostname()
    # On Windows, os.kill would end the process.
    if os.name != "posix" or not is_local or not isinstance(pid, int) or pid < 1:
        return False
    try:
        with contextlib.suppress(PermissionError):  # It is another user's.
            os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    try:
        status = _status(pid)
        # A dead process keeps its id until it is waited for, which in a container may be never.
        return status[_STATE] == b"Z" or _is_another_process(status, meta)
    except OSError:
        return False


def _is_another_process(status: list[bytes], meta: Mapping[str, Any]) -> bool:
    if recorded := meta.get("process_start"):
        return bool(recorded != _start_of(status))
    # Older folders and collected ones do not say. No process writes a run that began before it.
    run_began = parse_time(meta.get("start_time"))
    booted = re.search(rb"^btime (\d+)", Path("/proc/stat").read_bytes(), re.MULTILINE)
    if not (run_began and booted):
        return False
    process_began = int(booted[1]) + int(status[_START_TICKS]) / os.sysconf("SC_CLK_TCK")
    return process_began > run_began.timestamp() + _CLOCK_SLACK_SECONDS


@cache
def _own_process_start(pid: int) -> str:
    return _start_of(_status(pid))


def _start_of(status: list[bytes]) -> str:
    """The boot, and the clock ticks since: setting the time of day changes neither."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
    return f"{boot}+{int(status[_START_TICKS])}"


def _status(pid: int | str) -> list[bytes]:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    if len(fields) <= _START_TICKS:
        raise OSError(f"/proc/{pid}/stat is not in Linux's format.")
    return fields
