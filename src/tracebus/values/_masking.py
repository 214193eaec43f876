"""Masking: the built-in rules of ``_secrets`` and the user's own, applied to JSON and to text.

Most values hold no secret, so the work is done in steps, each only if the one before hits:

1. a quick scan of the encoded JSON finds the places where a secret may be;
2. the strings at those places, and no others, are decoded, and the rules judge them;
3. the strings that changed are replaced in the value, which is then encoded again.

The built-in rules take time in proportion to the text. Masking what is masked changes nothing.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from tracebus.events import MASK
from tracebus.values import _secrets as secrets
from tracebus.values._secrets import FOLD_JSON, LONGEST_NAME, Hit, Names, Secrecy, Variables

_MOST_REMEMBERED_KEYS = 10_000

_shared_scanner = cache(secrets.Scanner)

# What a replay gives a model client, which refuses to be created without a key.
PLACEHOLDER_KEY = "tracebus-replay-has-no-key"


class Masking:
    r"""The built-in masking with rules of your own, for the ``masking=`` argument of a run::

        masking = tracebus.Masking(patterns=[r"\b\d{3}-\d{2}-\d{4}\b"], names=["card_number"])
        with tracebus.session(masking=masking):
            ...

    *patterns* are regular expressions, as text or compiled, that are tried on all recorded text.
    The whole match is masked, or only its group ``secret`` if the pattern has one.

    *names* mask the whole value of any parameter, key or environment variable that is or ends in
    one of them, ignoring case and separators. They also apply in header pairs and inside text.

    *keep* lists names that are no secret, though they look like one, such as ``"share_token"``.
    Each exempts that very name, in any spelling. A value with a secret's own form, such as an
    ``sk-`` key, is masked even there.

    Secrets become ``[masked]`` in files and sinks, while the program keeps the real values. Runs
    and threads may share one ``Masking``. An invalid pattern or an empty name raises ValueError.
    """

    def __init__(
        self,
        *,
        patterns: Iterable[str | re.Pattern[str]] = (),
        names: Iterable[str] = (),
        keep: Iterable[str] = (),
    ) -> None:
        patterns = [patterns] if isinstance(patterns, str | re.Pattern) else patterns
        self._is_on = True
        self._patterns = [_compile(pattern) for pattern in patterns]
        self._names = Names(_checked(names), _checked(keep))
        self._declared_signs = _signs_after(self._names.declared)
        self._safe_keys: set[str] = set()
        self._scanner = _shared_scanner()
        self._variables = Variables(self._names, state=[None])

    def _secrecy(self, key: str, mapping: Mapping[Any, Any]) -> Secrecy:
        """That of the entry under *key*. A key that is never secret joins ``_safe_keys``."""
        if key in self._safe_keys:
            return Secrecy.NONE
        secrecy = Secrecy.NONE
        if self._is_on:
            secrecy = secrets.secrecy_of_entry(key, mapping, self._names)
        if not secrecy and len(key) <= LONGEST_NAME and key not in ("value", "Value"):
            if len(self._safe_keys) >= _MOST_REMEMBERED_KEYS:
                self._safe_keys.clear()
            self._safe_keys.add(key)
        return secrecy

    def _may_hide(self, key: str, mapping: Mapping[Any, Any]) -> bool:
        """Whether masking by name could change the entry under *key*."""
        secrecy, value = self._secrecy(key, mapping), mapping.get(key)
        if not secrecy or value is None:
            return False
        return type(value) is not str or value == MASK or secrets.is_secret_text(value, secrecy)

    def _hidden(self, plain: Any, secrecy: Secrecy) -> Any:
        return secrets.hidden(plain, secrecy, self._names)

    def _is_secret_pair(self, pair: Sequence[object]) -> bool:
        """Headers often come as pairs. Plain words after the name are more likely just words."""
        name, text = pair
        name = name.decode("latin-1") if type(name) is bytes else name
        text = text.decode("latin-1") if type(text) is bytes else text
        if type(name) is not str or type(text) is not str or not self._is_on:
            return False
        if len(name) > LONGEST_NAME or " " in name or not self._names[name]:
            return False
        is_words = text.replace(" ", "").replace("_", "").isalpha()
        if is_words and not secrets.is_secret_text(text, Secrecy.POSSIBLE):
            return False
        return secrets.is_secret_text(text, self._names[name])

    def _changes(self, encoded: bytes) -> dict[str, str]:
        """The keys and texts in some JSON that hold a secret, each with its masked form.

        Every recorded value passes here, so the way to "none" calls no other Python function.
        """
        if not self._is_on:
            return {}
        # A program may load its .env file at any time. Decoding os.environ would cost as much as
        # all the rest of a step, so the raw values behind it are compared.
        state = [*getattr(os.environ, "_data", os.environ).values()]
        if state != self._variables.state:
            self._variables = Variables(self._names, state)
        if self._patterns or self._declared_signs:
            suspects = secrets.strings_in(encoded)
        else:
            scanner, folded = self._scanner, encoded.translate(FOLD_JSON)[::-1]
            places = []
            if (
                scanner.names.search(folded)
                or scanner.prefixes.search(folded)
                or max(map(folded.find, scanner.phrases)) >= 0
                or (ord("@") in encoded and scanner.url_users.search(encoded))
            ):
                places = scanner.places_in_json(encoded, folded)
            for value in self._variables.encoded:
                if encoded.find(value) >= 0:
                    places += secrets.occurrences(value, encoded)
            if not places:
                return {}
            suspects = secrets.strings_at(places, encoded)
        masked = {text: _replaced(text, self._spans(text)) for text in suspects}
        return {text: new for text, new in masked.items() if new != text}

    def _spans(self, text: str) -> list[Hit]:
        """Where the secrets of *text* are, in order and apart. Call :meth:`_changes` first."""
        merged: list[Hit] = []
        for span in sorted(self._find(text)):
            if merged and span.start < merged[-1].end:
                if span.end > merged[-1].end:
                    merged[-1] = Hit(merged[-1].start, span.end, span.replacement)
            elif text[span.start : span.end].replace(MASK, ""):
                merged.append(span)
        return merged

    def _find(self, text: str) -> Iterator[Hit]:
        for pattern in self._patterns:
            group = "secret" if "secret" in pattern.groupindex else 0
            yield from (Hit(*match.span(group)) for match in pattern.finditer(text))
        for value in self._variables.texts:
            yield from (Hit(at, at + len(value)) for at in secrets.occurrences(value, text))
        if "@" in text:
            yield from secrets.url_secrets(text)
        signs, starts = self._scanner.places_in_text(text)
        if self._declared_signs:
            signs = sorted({*signs, *(m.end() for m in self._declared_signs.finditer(text))})
        # What lies inside a secret is not read again, which keeps the time linear.
        end = 0
        for start in starts:
            span = secrets.formatted_secret(text, start) if start >= end else None
            if span:
                end = span.end
                yield span
        end = 0
        for sign in signs:
            if sign >= end - 1:
                for span in secrets.assigned_secrets(text, sign, self._names):
                    end = span.end
                    yield span


def no_masking() -> Masking:
    masking = Masking()
    masking._is_on = False
    return masking


def _checked(names: Iterable[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) and secrets.normal(name) for name in names):
        raise ValueError(f"Masking names must be text that is not empty, not {names!r}.")
    return names


def _compile(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
        expression.search("")
    except (re.error, TypeError) as error:
        raise ValueError(
            f"The masking pattern {pattern!r} is not a regular expression for text: {error}."
        ) from None
    return expression


def _signs_after(names: Sequence[str]) -> re.Pattern[str] | None:
    """The quick scan knows only the built-in names. A match of this ends before a sign."""
    if not names:
        return None
    spellings = "|".join("[-_. ]?".join(map(re.escape, name)) for name in names)
    return re.compile(rf"""(?:{spellings})[ \t'"\\\]]*+(?=[=:>])""", re.IGNORECASE)


def _replaced(text: str, spans: Iterable[Hit]) -> str:
    parts, position = [], 0
    for start, end, replacement in spans:
        parts += [text[position:start], replacement]
        position = end
    return "".join(parts) + text[position:]
