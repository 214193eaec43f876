"""Placeholder API keys, since a model client refuses to be created without one."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")
_PLACEHOLDER = "tracebus-replay-has-no-key"

_users: Counter[str] = Counter()


@contextmanager
def placeholder_keys() -> Iterator[None]:
    """Set the variables that are unset, for as long as any replay needs them."""
    ours = [
        name for name in _VARIABLES if os.environ.setdefault(name, _PLACEHOLDER) == _PLACEHOLDER
    ]
    _users.update(ours)
    try:
        yield
    finally:
        _users.subtract(ours)
        for name in ours:
            if not _users[name] and os.environ.get(name) == _PLACEHOLDER:
                del os.environ[name]
