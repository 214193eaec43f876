"""Placeholders for API keys, since a model client refuses to be created without one."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

PLACEHOLDER_KEYS = dict.fromkeys(
    ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "tracebus-replay-has-no-key"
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
