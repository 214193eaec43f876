"""Finding the executable of a subprocess engine."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence


def choose_command(binary: str | os.PathLike[str] | None, isolated: bool) -> list[str]:
    """Return the start of the engine's command line, which is empty for none."""
    if named := binary or os.environ.get("AGENT_RUNTIME_BIN"):
        # A Path drops "./", and the bare name would be looked up on PATH.
        return [named if isinstance(named, str) else os.path.abspath(named)]
    if not isolated:
        return []
    if sys.executable and not getattr(sys, "frozen", False):
        return [sys.executable, "-P", "-m", "agent_runtime"]
    if found := shutil.which("agent-runtime"):
        return [found]
    raise FileNotFoundError(
        "isolated=True needs a Python interpreter, or agent-runtime on PATH, and found neither. "
        "Pass binary=, or leave isolated out to run in this process."
    )


def cannot_start(command: Sequence[str], error: OSError) -> OSError:
    """Return an error of the same type that says what to do."""
    return type(error)(
        error.errno,
        f"Cannot start the flow engine {command[0]!r}: {error.strerror}. Correct binary= or "
        "AGENT_RUNTIME_BIN, or set neither to use the bundled engine",
    )


def validate_with(command: Sequence[str], bundle: str, env: Mapping[str, str]) -> list[str]:
    """Return the executable's warnings about *bundle*, or raise its errors."""
    try:
        done = subprocess.run(
            [*command, "validate", bundle],
            env=dict(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise cannot_start(command, error) from None
    if done.returncode:
        raise RuntimeError(done.stderr.strip() or f"{command[0]} exited with {done.returncode}")
    return re.findall(r"^warning: (.*)", done.stderr, re.MULTILINE)
