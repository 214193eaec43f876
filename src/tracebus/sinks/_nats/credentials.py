"""Checking NATS credentials at the start, since the client reads them only as it connects."""

import os
import re
from collections import UserString
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracebus.sinks._forwarder import needs_extra

# Given a file with no JWT, the client loops for ever, and so would block every forwarder.
_JWT = re.compile(rb"BEGIN NATS USER JWT.*\n.")
_SEED = re.compile(rb"BEGIN USER NKEY SEED.*\n(.*)\n")


def check_credentials(options: Mapping[str, Any]) -> None:
    """*options* are those of ``nats.connect``. Raises ValueError, which quotes none of them."""
    if options.get("user") is not None and options.get("password") is None:
        raise ValueError("A NATS user needs a password. Give both, or a token.")
    if (seed := options.get("nkeys_seed_str")) is not None:
        _check_seed(str(seed).encode().strip())
    if (path := options.get("nkeys_seed")) is not None:
        _check_seed(_read(path).strip())
    creds = options.get("user_credentials")
    if isinstance(creds, tuple) and len(creds) == 2:
        _read(creds[0])
        _check_seed(_read(creds[1]))
    elif creds is not None:
        text = creds.data.encode() if isinstance(creds, UserString) else _read(creds)
        if not (_JWT.search(text) and (found := _SEED.search(text))):
            raise ValueError(
                "The NATS credentials must hold both a user's JWT and its seed. Give a .creds "
                "file as `nsc generate creds` writes it."
            )
        _check_seed(found[1])


def _read(path: object) -> bytes:
    # It may be the credentials themselves, given in the place of their path.
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):
        raise ValueError("The NATS credentials file does not exist. Give the path of one.")
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"The NATS credentials file cannot be read: {error.strerror}.") from None


def _check_seed(seed: bytes) -> None:
    with needs_extra("nats"):
        nkeys = __import__("nkeys")
    try:
        nkeys.from_seed(bytearray(seed))
    except (nkeys.NkeysError, ValueError, IndexError):
        raise ValueError(
            "The seed in the NATS credentials is malformed. It is 58 letters and digits that "
            "start with SU, with no carriage return after them."
        ) from None
