"""A stored command is code from a file, so it is run unasked only if this user recorded it.

The signature is an HMAC, with a key that only this user can read.
"""

import contextlib
import hmac
import json
import os
from collections.abc import Mapping
from typing import Any

# All that decides which code a replay runs.
_SIGNED = ("command", "working_directory", "tools")


def signature_of(program: Mapping[str, Any]) -> str | None:
    """None if the user's state folder cannot hold a key."""
    try:
        key = _users_key()
    except OSError:
        return None
    message = json.dumps([program[name] for name in _SIGNED]).encode()
    return hmac.new(key, message, "sha256").hexdigest() if key else None


def is_signed(program: Mapping[str, Any]) -> bool:
    expected = signature_of(program)
    return bool(expected) and hmac.compare_digest(ascii(expected), ascii(program["signature"]))


def _users_key() -> bytes:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = os.path.join(state, "tracebus", "signing-key")
    if not os.path.exists(path):
        _create_key(path)
    with open(path, "rb") as file:
        return file.read()


def _create_key(path: str) -> None:
    """The key appears whole, and of two first recordings at once, both get the same."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    draft = f"{path}.{os.getpid()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(os.urandom(32))
    try:
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.unlink(draft)
