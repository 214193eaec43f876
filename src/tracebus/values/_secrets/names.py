"""What a name says of the value under it, in any spelling: ``apiKey``, ``X-API-KEY``."""

import re
from collections.abc import Iterable
from enum import IntEnum

LONGEST_NAME = 80
_MOST_REMEMBERED = 10_000


class Secrecy(IntEnum):
    NONE = 0
    POSSIBLE = 1  # Such as MAPS_KEY: secret if the value is long and random.
    LIKELY = 2  # Such as token: secret unless the value is a word or a number.
    COLLECTED = 3  # Such as secrets: as LIKELY, and so is each member of a dict under it.
    CERTAIN = 4  # Such as password: secret unless the value is a placeholder.
    DECLARED = 5  # One of the user's own names: secret, whatever the value.


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _kinds(qualifiers: str, noun: str) -> tuple[str, ...]:
    return tuple(qualifier + noun for qualifier in qualifiers.split())


# Every built-in name ends in one of these, and then perhaps in one of the SUFFIXES.
NOUNS = words(
    "password passwords passwd passphrase passcode pass pwd secret secrets key keys token "
    "authorization auth cookie cookies credential credentials creds signature sig jwt"
)
SUFFIXES = words(
    "prod production staging dev test live old new confirm confirmation value string data base "
    "b64 base64 hash 1 2 3 4 5 6 7 8 9"
)
_SUFFIX = re.compile(f"(?:{'|'.join(SUFFIXES)})$")

_CERTAIN = (
    *words("password passwords passwd passphrase passcode secret authorization cookie"),
    *_kinds("api private secret secretaccess", "key"),
    *_kinds("access refresh auth api bearer session security private secret bot", "token"),
    *_kinds("db database mysql pg redis smtp mail ftp ssh admin root user proxy", "pass"),
    *_kinds("db database mysql admin root user", "pwd"),
)
_COLLECTED = words("secrets credentials creds apikeys")
_LIKELY = (
    *words("token pwd auth cookies credential jwt"),
    *_kinds("access account signing encryption master subscription license licence auth", "key"),
)
_POSSIBLE = _kinds(
    "app application client consumer service role admin shared session functions hmac aes ssh "
    "deploy webhook write storage openai anthropic gemini google azure aws cohere mistral groq "
    "stripe",
    "key",
)
# These two tables are of whole words: a backend_token is no end_token.
_EVERYDAY = (
    *_kinds("prior pre work travel medical insurance return", "authorization"),
    *_kinds("fortune favorite favourite", "cookie"),
)
_HARMLESS = (
    *_kinds("page nextpage paging pagination next previous continuation cursor", "token"),
    *_kinds("sync delta prev", "token"),
    *_kinds("skip resume scroll start starting end stop idempotency request progress", "token"),
    *_kinds("eos bos pad unk sep cls mask special first last input output", "token"),
    *_kinds("public pub publishable site cache idempotency primary foreign partition", "key"),
    *_kinds("sort hash range row object routing issue gpg", "key"),
    "oldpwd",
)
_WORD = re.compile(r"[A-Z]?[a-z]++|[A-Z]+(?![a-z])")
_remove_separators = str.maketrans("", "", "-_. ")


def normal(name: str) -> str:
    return name.lower().translate(_remove_separators)


def last_word(name: str) -> str:
    return "".join(_WORD.findall(name[-LONGEST_NAME:])[-1:]).lower()


def _built_in(name: str) -> Secrecy:
    whole = normal(name)
    stem = whole if whole.endswith(NOUNS) else _SUFFIX.sub("", whole[-LONGEST_NAME:])
    if not stem.endswith(NOUNS):
        return Secrecy.NONE
    last_two_words = "".join(_WORD.findall(name[-LONGEST_NAME:])[-2:]).lower()
    if stem.endswith(_CERTAIN):
        return Secrecy.LIKELY if last_two_words in _EVERYDAY else Secrecy.CERTAIN
    if last_two_words in _HARMLESS or stem in _HARMLESS:
        return Secrecy.NONE
    if name.endswith("_PASS"):
        return Secrecy.CERTAIN
    if stem.endswith(_COLLECTED):
        return Secrecy.COLLECTED
    if stem.endswith(_LIKELY) or stem == "pass":
        return Secrecy.LIKELY
    # Most keys index something. In capitals, as in an environment, most open something.
    if stem.endswith(_POSSIBLE) or (name.isupper() and stem.endswith("key") and stem != "key"):
        return Secrecy.POSSIBLE
    return Secrecy.NONE


class Names(dict[str, Secrecy]):
    """Looking a name up gives its secrecy. Names repeat, so the answers are remembered."""

    def __init__(self, declared: Iterable[str] = (), kept: Iterable[str] = ()) -> None:
        self.declared = tuple(map(normal, declared))
        self._kept = frozenset(map(normal, kept))

    def keeps(self, name: str) -> bool:
        return normal(name) in self._kept or normal(name.rpartition(".")[2]) in self._kept

    def __missing__(self, name: str) -> Secrecy:
        if self._kept and self.keeps(name):
            secrecy = Secrecy.NONE
        elif self.declared and normal(name).endswith(self.declared):
            secrecy = Secrecy.DECLARED
        else:
            secrecy = _built_in(name)
        if len(name) <= LONGEST_NAME:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[name] = secrecy
        return secrecy
