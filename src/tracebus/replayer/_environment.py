"""The environment variables that are set while a replay that may not go live is open."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tracebus.recorder import GUARD_VARIABLE, Remember, ReplayDivergence

_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")
_PLACEHOLDER = "tracebus-replay-has-no-key"

_users: Counter[str] = Counter()
_guards: list[str] = []


@contextmanager
def _set_if_unset(name: str, value: str) -> Iterator[None]:
    ours = os.environ.setdefault(name, value) == value
    _users[name] += ours
    try:
        yield
    finally:
        _users[name] -= ours
        if ours and not _users[name] and os.environ.get(name) == value:
            del os.environ[name]


@contextmanager
def placeholder_keys() -> Iterator[None]:
    """A model client refuses to be created without a key."""
    with ExitStack() as stack:
        for name in _KEY_VARIABLES:
            stack.enter_context(_set_if_unset(name, _PLACEHOLDER))
        yield


@contextmanager
def guarded_children(remember: Remember) -> Iterator[None]:
    """A process that is started afresh has no replay. While this file exists, its calls raise."""
    descriptor, path = tempfile.mkstemp(prefix="tracebus-replay-")
    os.close(descriptor)
    owner = os.getpid()
    _guards.append(path)
    os.environ[GUARD_VARIABLE] = path
    try:
        yield
    finally:
        _guards.remove(path)
        if _guards:
            os.environ[GUARD_VARIABLE] = _guards[-1]
        else:
            os.environ.pop(GUARD_VARIABLE, None)
        if os.getpid() == owner:
            problems = Path(path).read_text(encoding="utf-8").splitlines()
            os.unlink(path)
            if problems:
                remember(ReplayDivergence(problems[0]))
