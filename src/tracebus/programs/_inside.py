"""What each Python process of a recorded or replayed program does, from before its first line.

- Nothing here may change what the program does. It starts no thread until there is a step.
- The runs that the program opens are its runs. Steps outside them go to the process's *own* run,
  which opens with the first of them.
- A process has a name that the same process of a replay will have too. Its random seeds are made of
  that name, so that workers do not all draw the same numbers.
"""

import atexit
import contextlib
import itertools
import json
import os
import sys
import zlib
from pathlib import Path
from typing import Any

import msgspec

from tracebus import recorder
from tracebus.concurrency import block, os_rlock
from tracebus.events import event_clock
from tracebus.integrations import instrument, offered_names
from tracebus.programs._escapes import watch_escapes
from tracebus.programs._launch import (
    PARENT_VARIABLE,
    REPORT,
    REQUEST,
    LaunchRequest,
    agent_name,
    identity_of,
)
from tracebus.programs._output import OutputCopier
from tracebus.programs._seeding import ProcessSeeds
from tracebus.programs._variables import variables_to_store
from tracebus.values import describe_error, freeze, freeze_text


def start_inside(scratch: str) -> None:
    request: LaunchRequest = json.loads(Path(scratch, REQUEST).read_bytes())
    process = _ProgramProcess(scratch, request)
    recorder.watch_process(process)
    atexit.register(process.end)  # After the recorder's handler, so it runs before that one.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=process.count_fork, after_in_child=process.continue_in_child)
    process.begin(_claim_name(scratch), parent=os.environ.get(PARENT_VARIABLE))
    process.seeds.watch_numpy()
    instrument(tools=request["tools"])
    if request["replay_of"]:
        recorder.active_interceptor()  # Starts the replay now, and with it the clock and the guard.
    else:
        watch_escapes(process.note)


def _claim_name(scratch: str) -> str:
    """The first is "main" whatever its command, which a replay may change."""
    arguments = zlib.crc32(ascii(sys.orig_argv[1:]).encode())
    stem = f"{arguments:08x}" if PARENT_VARIABLE in os.environ else "main"
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.join(scratch, f"{stem}-{number}"))
            break
    return f"{stem}-{number}"


class _ProgramProcess:
    """The recorder's ``ProcessWatcher``."""

    def __init__(self, scratch: str, request: LaunchRequest) -> None:
        self._report_file = os.path.join(scratch, REPORT)
        self._request = request
        self._name = ""
        self._forks = 0
        self.seeds = ProcessSeeds()
        self._lock = os_rlock()
        self._own: recorder.Scope | None = None
        self._masking = recorder.resolve_masking(True)
        self._output = OutputCopier(self._report_output)
        if identity_of(1) == request["stdout"]:  # Else a parent reads it, not the user.
            self._output.attach()

    def begin(self, name: str, parent: str | None) -> None:
        self._name, self._forks = name, 0
        os.environ[PARENT_VARIABLE] = name
        self._report(
            started=event_clock.now(),
            parent=parent,
            command=self._masked_command(),
            variables=variables_to_store(self._masking),
        )
        self.seeds.seed(f"{self._request['random_seed']} {name}")

    def count_fork(self) -> None:
        self._forks += 1

    def continue_in_child(self) -> None:
        self._lock = os_rlock()
        self._output.forget()
        self.begin(f"{self._name}.{self._forks}", parent=self._name)

    def run_opened(self, recording: recorder.Recording) -> None:
        recording.chance = recorder.ChanceLog(self.seeds.first_block)
        if not isinstance(recording.settings.masking, bool):
            self._masking = recording.masking  # The program's own rules hold for its output too.
        # A replay that the program itself runs, as a test does, is no part of its recording.
        if recording.path and (self._request["replay_of"] or not recording.interceptor):
            self._report(run=str(recording.path), variables=variables_to_store(self._masking))

    def own_run(self) -> recorder.Scope:
        if self._own is None:
            with self._lock:
                self._own = self._own or self._open_own_run()
        return self._own

    def _open_own_run(self) -> recorder.Scope:
        settings = recorder.Settings(
            source="acp",
            directory=Path(self._request["directory"]),
            agent_version=freeze_text(agent_name(self._request["command"]), self._masking),
            masking=self._masking,
            # A pool's worker is often ended abruptly.
            durability="step" if recorder.hook_worker_exit() else "batch",
        )
        recording = recorder.open_run(settings).recording
        recording.lasts_until_exit = True
        block(recording.lines_written())
        self._report(own_run=str(recording.path))
        return recorder.Scope(recording)

    def note(self, text: str) -> None:
        self._report(notes=[freeze_text(text, self._masking)])

    def end(self) -> None:
        self._output.end()
        # The interpreter sets last_value when it prints an uncaught exception.
        error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        if error is not None:
            self._report(error=msgspec.to_builtins(describe_error(error, self._masking)))
        self._report(variables=variables_to_store(self._masking), offered=offered_names())

    def _masked_command(self) -> list[str]:
        """A word is also masked for the flag that it follows, as in ``--password hunter2``."""
        masked: list[str] = []
        for before, word in itertools.pairwise(["", *self._request["command"]]):
            flag, equals, value = word.partition("=")
            if equals and flag.startswith("-"):
                masked.append(f"{flag}={self._masked_value(flag, value)}")
            elif before.startswith("-") and "=" not in before and not word.startswith("-"):
                masked.append(self._masked_value(before, word))
            else:
                masked.append(freeze_text(word, self._masking))
        return masked

    def _masked_value(self, flag: str, value: str) -> str:
        (masked,) = msgspec.json.decode(freeze({flag.lstrip("-"): value}, self._masking)).values()
        return str(masked)

    def _report_output(self, text: str, in_call: bool) -> None:
        self._report(output=freeze_text(text, self._masking), in_call=in_call)

    def _report(self, **facts: Any) -> None:
        """The file is not kept open: a program may close all descriptors, and reuse the number."""
        line = json.dumps({"process": self._name, **facts}).encode() + b"\n"
        with contextlib.suppress(OSError):  # The process has outlived the command.
            descriptor = os.open(self._report_file, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, line)
            finally:
                os.close(descriptor)
