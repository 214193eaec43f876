"""The environment variables that are set while a replay that may not go live is open.

Model clients get placeholder keys.

A process that the agent starts has no replay. It is given the name of a file, and while that exists
it refuses every call and writes the reason there, for the replay to raise at its end.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from tracebus.recorder import INTERCEPTOR_VARIABLE, Call, Interceptor, finders
from tracebus.replayer._errors import Remember, ReplayDivergence
from tracebus.values import PLACEHOLDER_KEY

PLACEHOLDER_KEYS = dict.fromkeys(
    ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), PLACEHOLDER_KEY
)

# Replays may overlap, and the last one to end removes a placeholder.
_users: Counter[str] = Counter()


@contextmanager
def placeholder_keys() -> Iterator[None]:
    """Set the variables that are unset, for the length of the block."""
    ours = [
        name for name, key in PLACEHOLDER_KEYS.items() if os.environ.setdefault(name, key) == key
    ]
    _users.update(ours)
    try:
        yield
    finally:
        _users.subtract(ours)
        for name in ours:
            if not _users[name] and os.environ.get(name) == PLACEHOLDER_KEYS[name]:
                del os.environ[name]


_GUARD = "tracebus.replayer:guard_this_process"

_files: list[str] = []


@contextmanager
def guarded_children(remember: Remember) -> Iterator[None]:
    requested = os.environ.get(INTERCEPTOR_VARIABLE, _GUARD)
    if not requested.startswith(_GUARD):  # Under `tracebus replay`, new processes replay too.
        yield
        return
    descriptor, path = tempfile.mkstemp(prefix="tracebus-replay-")
    os.close(descriptor)
    owner = os.getpid()
    _files.append(path)
    _name_latest_file()
    try:
        yield
    finally:
        _files.remove(path)
        _name_latest_file()
        if os.getpid() == owner:
            problems = Path(path).read_text(encoding="utf-8").splitlines()
            os.unlink(path)
            if problems:
                remember(ReplayDivergence(problems[0]))


def _name_latest_file() -> None:
    if _files:
        os.environ[INTERCEPTOR_VARIABLE] = f"{_GUARD} {_files[-1]}"
    else:
        os.environ.pop(INTERCEPTOR_VARIABLE, None)


def guard_this_process(path: str) -> None:
    guard = _ChildGuard(path)
    finders.append(lambda: guard if os.path.exists(path) else None)


class _ChildGuard(Interceptor):
    lets_calls_run = False

    def __init__(self, path: str) -> None:
        self._path = path

    def intercept(self, call: Call) -> NoReturn:
        self.allow(repr(call.name))

    def allow(self, what: str) -> NoReturn:
        problem = (
            f"{what} was called in a new process, which cannot be replayed. Start it from a tool, "
            'whose result is replayed, or let it run with on_miss="live".'
        )
        with open(self._path, "a", encoding="utf-8") as file:
            print(problem, file=file)
        raise ReplayDivergence(problem)
