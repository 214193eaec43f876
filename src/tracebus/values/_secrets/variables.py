"""The values of the environment's secret variables, which are masked wherever they appear."""

import os
import re
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

from tracebus.values._secrets.likeness import is_secret_text
from tracebus.values._secrets.names import Names, Secrecy

# A shorter value, such as the password "postgres", would be found in ordinary text.
_SHORTEST_WORD = 12
_SHORTEST_JUMBLE = 8
_PATH = re.compile(r"(?:~|\.\.?)?(?:/[a-z_.][a-z\d_.-]*+){2}")
_WORKING_DIRECTORY = "PWD"


def _is_distinctive(value: str, secrecy: Secrecy) -> bool:
    is_word = value.isalpha() or value.isdigit()
    if len(value) < (_SHORTEST_WORD if is_word else _SHORTEST_JUMBLE) or _PATH.match(value):
        return False
    is_long_token = len(value) >= 16 and " " not in value and "/" not in value
    if is_long_token and secrecy in (Secrecy.LIKELY, Secrecy.COLLECTED):
        secrecy = Secrecy.CERTAIN
    return is_secret_text(value, secrecy)


def _in_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


class Variables:
    """The secrets of the environment at one moment. *state* tells whether that has passed."""

    def __init__(self, names: Names, state: list[Any]) -> None:
        self.state = state
        spellings: set[str] = set()
        for name, value in os.environ.copy().items():
            if not names[name] or name == _WORKING_DIRECTORY:
                continue
            value = value.strip().encode(errors="backslashreplace").decode()
            if _is_distinctive(value, names[name]):
                in_urls = quote(value), quote(value, safe=""), quote_plus(value)
                spellings.update((value, _in_json(value).decode(), *in_urls))
        self.texts = tuple(spellings)
        self.encoded = tuple(map(_in_json, spellings))
