"""Running `tracebus` commands that keep going, and on a terminal."""

import contextlib
import os
import pty
import subprocess
import sys


def tracebus(*arguments):
    return [sys.executable, "-m", "tracebus", *map(str, arguments)]


@contextlib.contextmanager
def running(*arguments, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | (env or {})
    with subprocess.Popen(tracebus(*arguments), text=True, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def on_a_terminal(*arguments, **variables):
    """Everything that a command which succeeds writes to its terminal."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    with subprocess.Popen(
        tracebus(*arguments), stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        written = b""
        # Linux reports a closed terminal as an error, and macOS as the end of the file.
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 65536):
                written += piece
        os.close(ours)
    assert process.returncode == 0, written
    return written.decode()
