"""What counts as a secret: a value under certain names, or text of certain shapes.

Most values hold none, so text goes through three checks, each run only if the one before hits:

1. one pass over the encoded JSON for a *lead*: three bytes, such as ``ghp``, and then an *anchor*,
   the rarest byte of a shape, such as ``_``. Shapes that have no lead start at the next check;
2. each shape's *hint*, a loose expression, also on the encoded JSON;
3. that shape's *patterns*, on the decoded text, so that no match cuts through an escape.

The first two may raise a false alarm, but must never miss what a pattern would find. The built-in
rules take time in proportion to the text, which is why their repeats are bounded or possessive.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from tracebus.events import MASK

_SECRET_NAMES = "password|secret|apikey|privatekey|accesstoken|refreshtoken|authorization|cookie"
_NAME_ENDINGS = "|".join(name[-3:] for name in _SECRET_NAMES.split("|"))

_MOST_REMEMBERED_KEYS = 10_000
_LONGEST_NAME = 64

# The regex engine finds one literal byte several times faster than any of a set. So the text is
# folded first: each anchor becomes a zero byte, and the rest lower case. The leads are folded too.
_FOLD = bytes.maketrans(b"-_JzA\\'=", bytes(8)).lower()
_LEADS = f"{_NAME_ENDINGS}|.sk|ox.|app|gh.|pat|.ey|.\0i|\0ki|ori"
_MIDDLE_LETTERS = "".join(lead[1] for lead in _LEADS.split("|"))  # These rule most anchors out.
_find_lead = re.compile(f"\0(?<=[{_MIDDLE_LETTERS}][a-z]\0)(?<=(?:{_LEADS})\0)".encode()).search


class SecretShape(NamedTuple):
    """Its *patterns* can only match where the encoded JSON holds *anchor* and matches *hint*."""

    anchor: int
    hint: re.Pattern[bytes]
    patterns: tuple[str | re.Pattern[str], ...]


def _shape(anchor: str, hint: str, *patterns: str | re.Pattern[str]) -> SecretShape:
    return SecretShape(ord(anchor), re.compile(hint.encode()), patterns)


@cache
def compiled(shape: SecretShape) -> list[re.Pattern[str]]:
    """Compile on a hint's first hit, which in most programs never comes."""
    return [re.compile(p, re.ASCII) if isinstance(p, str) else p for p in shape.patterns]


def _word_start(prefix: str) -> str:
    """*prefix*, unless mid-word. An escape such as a written-out newline is no word."""
    return rf"{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%[0-9A-F]{{2}}{prefix}))"


_HYPHENATED_WORDS = r"[a-z]{1,15}+(?:-[a-z]{1,15}+){0,30}+(?![\w-])"
_TOKEN = r"[\w.~+/-]"

# Each of these hints starts at its anchor, which is in _FOLD and follows one of the _LEADS.
_KEYS = (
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
    _shape("z", r"z(?<=AIz)a", rf"{_word_start('AIza')}[\w-]{{35}}(?![\w+/=-])"),
    _shape("A", r"A(?<=AKIA)", rf"{_word_start('AKIA')}[A-Z0-9]{{16}}(?![\w+/=-])"),
)
_AUTHORIZATION = _shape(
    "z", r"zation: ", r"[Aa]uthorization: ++(?i:basic|bearer|token) ++(?P<secret>[\w.~+/=-]+)"
)
# These two have no lead. A token has a digit or is longer than a word: "the bearer of bad news".
_BEARER = _shape(
    " ",
    r"earer ",
    rf"[Bb]earer ++(?P<secret>(?:(?={_TOKEN}{{0,15}}\d){_TOKEN}{{6,}}|{_TOKEN}{{16,}})(?<!\.)=*)",
)
# Up to the last @, since a password may hold one. A port followed by a query is no password.
_URL_PASSWORD = _shape(
    "@", r"://[^ /:]*+:[^ /@]*+@", r"""://[^\s/:"]*+:(?!\d+[?#,;)])(?P<secret>[^\s/"<>]+)@"""
)


def _named_shapes(names: Iterable[str]) -> tuple[SecretShape, ...]:
    """A secret name with its value inside text. The hints suit the built-in names only."""
    name = "(?i:{})".format("|".join("[-_]?".join(map(re.escape, name)) for name in names))
    ending = f"(?i:{_NAME_ENDINGS})"
    quoted = r"""(?P<quote>["'])(?P<secret>(?:\\.|(?!(?P=quote))[^\\\n])++)(?P=quote)"""
    in_query = rf"""[?&][\w-]{{0,40}}?{name}=(?P<secret>[^\s&#"'<>]+)"""
    return (
        _shape("\\", rf'\\":(?<={ending}...)', rf'{name}": ?{quoted}'),  # JSON
        _shape("'", f"':(?<={ending}..)", rf"{name}': ?{quoted}"),  # A dict's repr
        _shape("=", f"=(?<={ending}.)", f"{name}={quoted}", in_query),
    )


_NAMED = _named_shapes(_SECRET_NAMES.split("|"))
_hint_at = re.compile(b"|".join(s.hint.pattern for s in (*_KEYS, _AUTHORIZATION, *_NAMED))).match


def _normal(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


class Masking:
    r"""The built-in masking with rules of your own, for the ``masking=`` argument of a run::

        masking = tracebus.Masking(patterns=[r"\b\d{3}-\d{2}-\d{4}\b"], names=["card_number"])
        with tracebus.session(masking=masking):
            ...

    *patterns* are regular expressions, as text or compiled, that are tried on all recorded text.
    The whole match is masked, or only its group ``secret`` if the pattern has one.

    *names* mask the value of any parameter or key that is or ends in one of them, ignoring case,
    ``-`` and ``_``. They also apply in header pairs, to quoted values in text, and in URL queries.

    Secrets become ``[masked]`` in files and sinks, while the program keeps the real values. Runs
    and threads may share one ``Masking``. An invalid pattern or an empty name raises ValueError.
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
        own_names = [_normal(name) for name in names]
        own_shapes = _named_shapes(own_names) if own_names else ()
        # With a quotation mark for anchor and an empty hint, these are tried on all text.
        before = [_shape('"', "", _compile(pattern)) for pattern in patterns]
        after = [_shape('"', "", *shape.patterns) for shape in own_shapes]
        self._names = (*_SECRET_NAMES.split("|"), *own_names)
        self._shapes = [*before, *_KEYS, _BEARER, _AUTHORIZATION, _URL_PASSWORD, *_NAMED, *after]
        self._shapes_without_lead = [*before, _BEARER, _URL_PASSWORD, *after]
        self._safe_keys: set[str] = set()

    def _is_secret(self, key: str) -> bool:
        if key in self._safe_keys:
            return False
        if _normal(key).endswith(self._names):
            return True
        if len(key) <= _LONGEST_NAME:
            if len(self._safe_keys) >= _MOST_REMEMBERED_KEYS:
                self._safe_keys.clear()
            self._safe_keys.add(key)
        return False

    def _is_secret_pair(self, pair: Sequence[object]) -> bool:
        """Headers often come as pairs. Plain words after the name are more likely just words."""
        name, text = pair
        name = name.decode("latin-1") if type(name) is bytes else name
        text = text.decode("latin-1") if type(text) is bytes else text
        if type(name) is not str or type(text) is not str:
            return False
        is_secret = len(name) <= _LONGEST_NAME and " " not in name and self._is_secret(name)
        return is_secret and not text.replace(" ", "").replace("_", "").isalpha()

    def _suspects(self, encoded: bytes) -> list[re.Pattern[str]]:
        """The patterns that may match some text in *encoded*, which is JSON."""
        suspects: list[re.Pattern[str]] = []
        if not self._shapes:
            return suspects
        folded = encoded.translate(_FOLD)
        lead = _find_lead(folded)
        while lead and not _hint_at(encoded, lead.start()):
            lead = _find_lead(folded, lead.end())
        for shape in self._shapes if lead else self._shapes_without_lead:
            if shape.anchor in encoded and shape.hint.search(encoded):
                suspects += compiled(shape)
        return suspects


def _compile(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
        expression.search("")
    except (re.error, TypeError) as error:
        raise ValueError(
            f"The masking pattern {pattern!r} is not a regular expression for text: {error}."
        ) from None
    return expression


def no_masking() -> Masking:
    masking = Masking()
    masking._names, masking._shapes = (), []
    return masking


def _secret_span(match: re.Match[str]) -> tuple[int, int]:
    return match.span("secret" if "secret" in match.re.groupindex else 0)


def _masked(match: re.Match[str]) -> str:
    start, end = _secret_span(match)
    if start == end:
        return match[0]
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def mask_text(text: str, patterns: Iterable[re.Pattern[str]]) -> str:
    for pattern in patterns:
        text = pattern.sub(_masked, text)
    return text


def mask_across(pieces: Sequence[str], patterns: Iterable[re.Pattern[str]]) -> list[str]:
    """Mask the secrets that show when *pieces* are joined, in each piece that holds a part."""
    pieces = list(pieces)
    for pattern in patterns:
        joined = "".join(pieces)
        spans = [_secret_span(match) for match in pattern.finditer(joined)]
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
