"""What counts as a secret: a value under certain names, or text of certain shapes."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from tracebus.events import MASK

_SECRET_NAMES = (
    "password",
    "secret",
    "api_key",
    "private_key",
    "access_token",
    "refresh_token",
    "authorization",
    "cookie",
)

_MOST_REMEMBERED_KEYS = 10_000
# Up to this size, one search for all hints is quicker than a search for each.
_SHORT_JSON = 120


class SecretPattern(NamedTuple):
    """Each pattern masks its group ``secret``, or else all of its match.

    They can only match where the encoded JSON holds the byte *anchor* and matches *hint*. A hint
    starts with a literal, which the regex engine finds ten times faster than a choice.
    """

    anchor: int
    hint: re.Pattern[bytes]
    sources: tuple[str | re.Pattern[str], ...]


def _shape(anchor: str, hint: str, *patterns: str) -> SecretPattern:
    return SecretPattern(ord(anchor), re.compile(hint.encode()), patterns)


@cache
def compiled(shape: SecretPattern) -> list[re.Pattern[str]]:
    """Only once a hint is found, which in most programs is never."""
    return [re.compile(p, re.ASCII) if isinstance(p, str) else p for p in shape.sources]


def _word_start(prefix: str) -> str:
    """*prefix*, unless mid-word. An escape such as a written-out newline is no word."""
    return rf"{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%[0-9A-F]{{2}}{prefix}))"


_HYPHENATED_WORDS = r"[a-z]{1,15}+(?:-[a-z]{1,15}+){0,30}+(?![\w-])"
_TOKEN = r"[\w.~+/-]"

_TOKEN_SHAPES = (
    _shape(
        "-",
        r"-(?<=[sxpE].-)(?:(?<=sk-)[\w-]{16}|(?<=xox.-)|(?<=xapp-)|(?<=PRIVATE KEY-))",
        rf"{_word_start('sk-')}(?!{_HYPHENATED_WORDS})[\w-]{{16,}}",
        rf"(?:{_word_start('xox[a-z]-')}|{_word_start('xapp-')})[A-Za-z0-9-]{{10,}}",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w\s+/=\\:,]|-(?!-))*+"
        r"(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
    ),
    _shape(
        "_",
        r"_(?<=[ha]._)(?:(?<=gh[pousr]_)|(?<=github_pat_))",
        rf"(?:{_word_start('gh[pousr]_')}|{_word_start('github_pat_')})\w{{20,}}",
    ),
    _shape("J", r"J(?<=eyJ)", rf"{_word_start('eyJ')}[\w-]{{5,1000}}+\.[\w-]++\.[\w-]*"),
    _shape(
        "I",
        r"I(?:(?<=AI)za|(?<=AKI)A)",
        rf"(?:{_word_start('AIza')}[\w-]{{35}}|{_word_start('AKIA')}[A-Z0-9]{{16}})(?![\w+/=-])",
    ),
    # A token has a digit or is longer than a word, which keeps "the bearer of bad news".
    _shape(
        " ",
        r"earer ",
        r"[Bb]earer ++(?P<secret>"
        rf"(?:(?={_TOKEN}{{0,15}}\d){_TOKEN}{{6,}}|{_TOKEN}{{16,}})(?<!\.)=*)",
    ),
    _shape(
        "z",
        r"zation: ",
        r"[Aa]uthorization: ++(?i:basic|bearer|token) ++(?P<secret>[\w.~+/=-]+)",
    ),
    # Up to the last @, since a password may hold one. A port followed by a query is no password.
    _shape(
        "@",
        r"://[^ /:]*+:[^ /@]*+@",
        r"""://[^\s/:"]*+:(?!\d+[?#,;)])(?P<secret>[^\s/"<>]+)@""",
    ),
)


def _named_shapes(names: Iterable[str], *, hinted: bool) -> tuple[SecretPattern, ...]:
    """A secret name with its value inside text: JSON, a repr or a URL's query."""
    name = "(?i:{})".format("|".join("[-_]?".join(map(re.escape, name)) for name in names))
    after_name = "(?i:(?<=(?:ord|ret|key|ken|ion|kie){}))".format
    quoted = r"""(?P<quote>["'])(?P<secret>(?:\\.|(?!(?P=quote))[^\\\n])++)(?P=quote)"""
    in_query = rf"""[?&][\w-]{{0,40}}?{name}=(?P<secret>[^\s&#"'<>]+)"""
    shapes = (
        _shape("\\", r'\\":' + after_name("..."), rf'{name}": ?{quoted}'),
        _shape("'", "':" + after_name(".."), rf"{name}': ?{quoted}"),
        _shape("=", "=" + after_name("."), f"{name}={quoted}", in_query),
    )
    return shapes if hinted else tuple(_always(*shape.sources) for shape in shapes)


def _always(*patterns: str | re.Pattern[str]) -> SecretPattern:
    return SecretPattern(ord('"'), re.compile(b""), patterns)


def _normal(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


class Masking:
    """The built-in masking, with more *patterns* to mask in text and more secret *names*.

    A pattern is a regular expression; if it has a group called ``secret``, only that is masked. A
    parameter or key is secret if it is or ends in a name, ignoring case, ``-`` and ``_``.
    """

    def __init__(
        self,
        *,
        patterns: Iterable[str | re.Pattern[str]] = (),
        names: Iterable[str] = (),
    ) -> None:
        patterns = [patterns] if isinstance(patterns, str | re.Pattern) else patterns
        names = [names] if isinstance(names, str) else list(names)
        if not all(isinstance(name, str) and _normal(name) for name in names):
            raise ValueError(f"Masking names must be text that is not empty, not {names!r}.")
        own = [_normal(name) for name in names]
        built_in = [_normal(name) for name in _SECRET_NAMES]
        self._names = (*built_in, *own)
        self._shapes: tuple[SecretPattern, ...] = (
            *(_always(_compile(pattern)) for pattern in patterns),
            *_TOKEN_SHAPES,
            *_named_shapes(built_in, hinted=True),
            *(_named_shapes(own, hinted=False) if own else ()),
        )
        self._any_hint = re.compile(b"|".join(shape.hint.pattern for shape in self._shapes)).search
        self._safe_keys: set[str] = set()

    def _is_secret(self, key: str) -> bool:
        if key in self._safe_keys:
            return False
        if _normal(key).endswith(self._names):
            return True
        if len(key) <= 64:
            if len(self._safe_keys) >= _MOST_REMEMBERED_KEYS:
                self._safe_keys.clear()
            self._safe_keys.add(key)
        return False

    def _is_secret_pair(self, pair: Sequence[object]) -> bool:
        """Headers often come as pairs. Plain words after the name are more likely just words."""
        name, text = (part.decode("latin-1") if type(part) is bytes else part for part in pair)
        if type(name) is not str or type(text) is not str or len(name) > 64 or " " in name:
            return False
        return self._is_secret(name) and not text.replace(" ", "").replace("_", "").isalpha()

    def _suspects(self, encoded: bytes) -> list[re.Pattern[str]]:
        """The patterns that may match some text in *encoded*, which is JSON."""
        suspects: list[re.Pattern[str]] = []
        if len(encoded) < _SHORT_JSON and not self._any_hint(encoded):
            return suspects
        for shape in self._shapes:
            if shape.anchor in encoded and shape.hint.search(encoded):
                suspects += compiled(shape)
        return suspects


def _compile(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
        compiled.search("")
    except (re.error, TypeError) as error:
        raise ValueError(
            f"The masking pattern {pattern!r} is not a regular expression for text: {error}."
        ) from None
    return compiled


def no_masking() -> Masking:
    masking = Masking()
    masking._names, masking._shapes = (), ()
    return masking


def secret_span(match: re.Match[str]) -> tuple[int, int]:
    return match.span("secret" if "secret" in match.re.groupindex else 0)


def _masked(match: re.Match[str]) -> str:
    start, end = secret_span(match)
    if start == end:
        return match[0]
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def mask_text(text: str, patterns: Iterable[re.Pattern[str]]) -> str:
    for pattern in patterns:
        text = pattern.sub(_masked, text)
    return text


def mask_across(pieces: Sequence[str], patterns: Iterable[re.Pattern[str]]) -> list[str]:
    """Mask the secrets that appear only once *pieces* are joined, keeping their number."""
    pieces = list(pieces)
    for pattern in patterns:
        joined = "".join(pieces)
        spans = [secret_span(match) for match in pattern.finditer(joined)]
        spans = [(a, b) for a, b in reversed(spans) if a < b and MASK not in joined[a:b]]
        end = 0
        for index, piece in enumerate(pieces):
            position, end = end, end + len(piece)
            kept = []
            while spans and spans[-1][0] < end and position < end:
                first, last = spans[-1]
                kept += [joined[position : max(position, first)], MASK]
                position = min(last, end)
                if last <= end:
                    spans.pop()
            if kept:
                pieces[index] = "".join(kept) + joined[position:end]
    return pieces
