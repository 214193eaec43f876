"""Running a command so that nobody can tell that another process stands in between.

- The command has our process group, terminal, open files, and ignored signals.
- It gets each signal once. One that was sent to the whole group, as Ctrl-C is, has reached it
  already; one that was sent to our process alone is passed on. A *witness*, an idle process in the
  group, tells the two apart: it gets only the first kind.
- If we are killed, the witness kills the command. If the command is killed, we die of that signal.
"""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGWINCH")
_COMMAND_HAS_ENDED = b"\0"


def supervise(command: Sequence[str], environment: Mapping[str, str], *, quiet: bool) -> int:
    """The exit code, or the negated signal. With *quiet*, standard output goes to standard error.

    Raises OSError if the command cannot be started.
    """
    if os.name != "posix":
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the command too.
        return subprocess.call(command, env=environment, stdout=sys.stderr if quiet else None)
    awaited = {signal.SIGCHLD, *(signal.Signals[name] for name in _PASSED_ON)}
    signal.signal(signal.SIGCHLD, lambda *_: None)  # Some systems drop a signal with no handler.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    pid = os.posix_spawnp(
        command[0],
        list(command),
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)] if quiet else [],
        setsigmask=mask,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python has made us ignore these.
    )
    witness = _Witness(pid)
    while True:
        number = signal.sigwait(awaited)
        if number != signal.SIGCHLD and not witness.got(number):
            os.kill(pid, number)
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            witness.dismiss()
            # The signals stay blocked: a second Ctrl-C must not keep the run from being stored.
            return os.waitstatus_to_exitcode(status)


class _Witness:
    def __init__(self, command_pid: int) -> None:
        questions, self._questions = os.pipe()
        self._answers, answers = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(self._questions)
                _testify(questions, answers, command_pid)
            finally:
                os._exit(0)
        os.close(answers)

    def got(self, number: int) -> bool:
        os.write(self._questions, bytes([number]))
        return os.read(self._answers, 1) == b"\1"

    def dismiss(self) -> None:
        os.write(self._questions, _COMMAND_HAS_ENDED)
        os.waitpid(self._pid, 0)


def _testify(questions: int, answers: int, command_pid: int) -> None:
    """The witness has inherited the blocked signals, so those that it gets stay pending."""
    while question := os.read(questions, 1):
        if question == _COMMAND_HAS_ENDED:
            return
        got_it = question[0] in signal.sigpending()
        if got_it:
            signal.sigwait({question[0]})
        os.write(answers, bytes([got_it]))
    os.kill(command_pid, signal.SIGKILL)


def exit_with(code: int) -> NoReturn:
    """End as the command did. A shell stops a loop only for a command that Ctrl-C has killed."""
    if code < 0:
        import resource

        sys.stdout.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the command's.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        os.kill(os.getpid(), -code)
    sys.exit(code)


def describe_ending(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
