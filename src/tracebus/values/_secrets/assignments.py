"""A secret under its name inside text: in source, JSON, YAML, INI, XML, headers and URLs.

- Only the value is masked, never a quotation mark or half an escape. JSON in the text stays valid.
- A quoted value is data, and is judged as it would be under a key. A bare one may also be code or
  prose, which its surroundings have to rule out.
- What is read and then not masked is of bounded length, or ends before the next such value.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tracebus.events import MASK
from tracebus.values._secrets.formats import Hit
from tracebus.values._secrets.likeness import (
    JUDGED_LENGTH,
    has_letter_and_digit,
    is_placeholder,
    is_secret_text,
    looks_random,
)
from tracebus.values._secrets.names import LONGEST_NAME, Names, Secrecy, normal

# This one reads backwards from the sign.
_NAME = re.compile(r"""(?P<gap>[ \t'"\\\]*`]*+)(?P<name>[\w.-]++)(?P<word> [A-Za-z]++)?""")
_SIGN = re.compile(
    r"""(?::\ ?[A-Za-z][\w.\[\]|\ ]{0,40}?\ =(?=\ \\*["'])  # With a type: `key: str = "..."`.
        |=>|:=|={2,3}(?=\ )|[:=>,])
        (?:\*\*(?=\ ))?[\ \t]*+
        (?:[|>][-+]?\r?\n[\ \t]++)?  # A block of YAML.
    """,
    re.VERBOSE,
)
_OPENING_QUOTE = re.compile(r"""[bru]?(\\{0,7}+)("{3}(?!")|["'`])""")
# What lies between two strings, when the quote after the sign was the end of the first.
_BETWEEN_STRINGS = re.compile(r"\s*+(?:[,+)}\];%]|\.[a-z]++\()(?:\D*|.*\s.*)(?<=[\s(,+={\[:])")
_JSON_SYNTAX = re.compile(r'"[}\]]*+[,:] ?["{\[]')
_SCHEME = re.compile(r"(?i:basic|bearer|token|bot|api-?key|key|negotiate|ntlm|ssws) ++")
_BARE = re.compile(r"""(?:[^\s"'`\\]|\\(?![nrtu"'\\/]))++""")
_IN_QUERY = re.compile(r"""[^\s&#"'<>\\]++""")
_IN_ELEMENT = re.compile(r"[^<>\n]++(?=</)")
_COOKIES = re.compile(r"""[\w.-]{1,80}+=(?:[^\s"'`\\]|(?<=;) |(?<==)"[\w+/=.:|-]++")++""")
_FLAT_STRUCTURE = re.compile(r"[\[{][^\[\]{}]*+")
_MEMBER = re.compile(r"""["']([^\s"'\\]++)\\*+["'](?! ?:)""")
_NEXT_SETTING = re.compile(r"[;,&](?:[A-Za-z][\w ]{1,30}=|[A-Za-z]++$)")
_EXPRESSION = re.compile(
    r"[-*&!(]*+[A-Za-z_][\w.]*+(?:[(\[]|<[A-Z]|\?\.|::|->)|[$#]?[({\[]|<[a-zA-Z/]|\$[a-z_]++\b|\W++$"
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)*+", re.ASCII)
_TYPE_OR_KEYWORD = re.compile(
    r"bytes|bool|boolean|int|integer|number|text|any|object|dict|list|yes|no|on|off|await|new"
    r"|lambda|not|value|(?:secret|any)?(?:str|bytes)|unknown|include|omit|inherit",
    re.IGNORECASE,
)
_SECRET_WORD = re.compile(r"(?i)pass|pw|secret|key|token|auth|cred|cookie")
_LINE_START = re.compile(r"(?:^|\n|\\n)(?:\d+[:\t→])?(?P<indent>[ \t]*)(?:export |ENV |- )?\Z")
_LINE_END = re.compile(r"""[ \t]*+(?:\Z|[\r\n]|\\[rn]|\ \#|(?<=\ )\#|"[,}\]])""", re.VERBOSE)
_MORE_WORDS = re.compile(r"(?: [A-Za-z]++){1,12}+(?=\Z|[\r\n])")
# As in `name: DB_PASSWORD` on the line before `value: ...`.
_LABEL = re.compile(
    r"""(?i:name|key)[\\"']*+ ?[:=] ?[\\"']*+([\w.-]++)(?:[\s\\"',]|(?<=\\)n)++\Z"""
)
_SIGNATURES = ("sig", "signature", "key")


class _Assignment(NamedTuple):
    name: str
    secrecy: Secrecy
    before: str  # The text just before the name.
    gap: str  # Between the name and the sign.
    sign: str  # With the spaces after it.

    @property
    def is_in_query(self) -> bool:
        return self.sign == "=" and self.before.endswith(("?", "&", "&amp;"))


def assigned_secrets(text: str, position: int, names: Names) -> Iterator[Hit]:
    """The secrets in the value after the ``=``, ``:``, ``>`` or ``,`` at *position*."""
    sign = _SIGN.match(text, position)
    assignment = _read_name(text, sign, names) if sign else None
    if not sign or not assignment or not assignment.secrecy:
        return
    start = sign.end()
    quote = _OPENING_QUOTE.match(text, start)
    if sign[0].startswith(">"):
        value = _IN_ELEMENT.match(text, start) if assignment.before.endswith("<") else None
        if value and is_secret_text(value[0], assignment.secrecy):
            yield Hit(*value.span())
    elif sign[0].startswith(","):
        # As in getenv("API_KEY", "..."). It may be a list of names, so more proof is needed.
        if quote and quote[2] in assignment.gap:
            yield from _quoted(text, quote, assignment._replace(secrecy=Secrecy.POSSIBLE))
    elif quote:
        yield from _quoted(text, quote, assignment)
    elif assignment.is_in_query:
        value = _IN_QUERY.match(text, start, start + JUDGED_LENGTH)
        if value and is_secret_text(value[0], assignment.secrecy):
            yield _whole(_IN_QUERY, text, start)
    elif sign[0].startswith("=="):
        return
    elif members := _members(text, start):
        yield from members
    else:
        yield from _bare(text, start, assignment)


def _read_name(text: str, sign: re.Match[str], names: Names) -> _Assignment | None:
    earlier = text[max(sign.start() - 2 * LONGEST_NAME, 0) : sign.start()]
    found = _NAME.match(earlier[::-1])
    if not found:
        return None
    name, before = found["name"][::-1], earlier[: len(earlier) - found.end("name")]
    if before.endswith("\\") and name.startswith(("n", "t", "u0026")):  # An escape, written out.
        is_ampersand = name.startswith("u")
        before, name = (before + "&", name[5:]) if is_ampersand else (before + name[0], name[1:])
    secrecy = names[name]
    if names.keeps(name):
        return None
    if found["word"] and (name.lower() in ("key", "token") or names.declared):
        two_words = f"{found['word'][:0:-1]} {name}".lower()  # "API key", or "page token".
        secrecy = names[two_words] if secrecy < Secrecy.CERTAIN else secrecy
    if name.lower() == "value":
        label = _LABEL.search(before)
        secrecy = max(secrecy, names[label[1]]) if label else secrecy
    assignment = _Assignment(name, secrecy, before, found["gap"][::-1], sign[0])
    if not secrecy and assignment.is_in_query and name.lower().split("-")[-1] in _SIGNATURES:
        return assignment._replace(secrecy=Secrecy.POSSIBLE)
    return assignment


@cache
def _up_to_closing(backslashes: str, quote: str) -> re.Pattern[str]:
    """Inside JSON that is itself in a string, each quote and backslash has backslashes added."""
    if len(quote) == 3:
        return re.compile(r'(?:[^"]|"(?!""))*+(?=""")')
    if not backslashes:
        return re.compile(rf"(?:[^{quote}\\\n]++|\\.)*+(?={quote})")
    closing = re.escape(backslashes) + quote
    escaped_backslash = re.escape(backslashes + "\\")
    inner = rf"{escaped_backslash}(?:{closing}|{escaped_backslash})?"
    return re.compile(rf"(?:[^{quote}\\\n]++|{inner}|\\++[^{quote}\\\n])*+(?={closing})")


def _quoted(text: str, quote: re.Match[str], assignment: _Assignment) -> Iterator[Hit]:
    value = _up_to_closing(*quote.groups()).match(text, quote.end())
    if not value:  # The text was cut short, or the quote opens nothing.
        cut = _BARE.match(text, quote.end(), quote.end() + JUDGED_LENGTH)
        if cut and cut[0][0].isalnum() and is_secret_text(cut[0], Secrecy.POSSIBLE):
            yield _whole(_BARE, text, quote.end())
        return
    sample = value[0][:JUDGED_LENGTH]
    if quote[2] not in assignment.gap and _BETWEEN_STRINGS.fullmatch(sample):
        return
    if quote[2] in "'`" and _JSON_SYNTAX.search(sample) and not sample.startswith(("{", "[")):
        return
    if sample and is_secret_text(value[0], assignment.secrecy):
        yield Hit(*value.span())


def _members(text: str, start: int) -> list[Hit]:
    """The credentials in a list or an object that has no other inside it."""
    structure = _FLAT_STRUCTURE.match(text, start)
    members = _MEMBER.finditer(text, *structure.span()) if structure else ()
    return [Hit(*each.span(1)) for each in members if is_secret_text(each[1], Secrecy.POSSIBLE)]


def _whole(pattern: re.Pattern[str], text: str, start: int) -> Hit:
    match = pattern.match(text, start)
    return Hit(start, match.end() if match else start)


def _bare(text: str, start: int, assignment: _Assignment) -> Iterator[Hit]:
    name, secrecy = normal(assignment.name), assignment.secrecy
    if len(assignment.name) > LONGEST_NAME:  # The end of some base64.
        return
    is_header = assignment.sign.startswith(":") and secrecy >= Secrecy.CERTAIN
    if is_header and name.endswith("cookie") and _COOKIES.match(text, start):
        yield _whole(_COOKIES, text, start)
        return
    scheme = _SCHEME.match(text, start) if name.endswith(("authorization", "auth")) else None
    start = scheme.end() if scheme else start
    sample = _BARE.match(text, start, start + JUDGED_LENGTH)
    if not sample or sample[0].startswith(MASK) or is_placeholder(sample[0]):
        return
    value = _without_punctuation(sample[0], text, start, assignment)
    end = start + len(value)
    if not value or not is_secret_text(value, secrecy):
        return
    if assignment.gap.endswith(('"', "'")) and assignment.sign.startswith(":"):
        # After a quoted key, all that is bare and not code is a number. Its mask needs quotes.
        number = re.match(r"\d{3,}+(?![\w.])", value)
        if number:
            yield Hit(start, start + number.end(), assignment.gap + MASK + assignment.gap)
    elif scheme:
        if not _EXPRESSION.match(value) and value.lower() not in ("token", "header", "scheme"):
            yield Hit(start, end) if len(value) < JUDGED_LENGTH else _whole(_BARE, text, start)
    elif len(value) == JUDGED_LENGTH and not _EXPRESSION.match(value):
        yield _whole(_BARE, text, start)
    elif _is_data(value, text, end, assignment):
        words = _MORE_WORDS.match(text, end) if _is_variable(assignment) else None
        yield Hit(start, words.end() if words and value.isalpha() else end)


def _without_punctuation(value: str, text: str, start: int, assignment: _Assignment) -> str:
    """A password may hold any sign, so only what plainly belongs to the surroundings is left."""
    if _is_variable(assignment) and not value.endswith((",", ";")):
        return value
    following = _NEXT_SETTING.search(value)
    if following and (following[0].endswith("=") or text.startswith(" ", start + len(value))):
        value = value[: following.start()]
    return value.partition("</")[0].rstrip(",;.:)]}")


def _is_variable(assignment: _Assignment) -> bool:
    """Whether this is a line of a ``.env`` file or a shell script."""
    is_tight = assignment.sign == "=" and not assignment.gap
    return is_tight and assignment.name.isupper() and bool(_LINE_START.search(assignment.before))


def _is_data(value: str, text: str, end: int, assignment: _Assignment) -> bool:
    """Whether a bare *value*, which stops at *end*, is neither code nor the start of a sentence."""
    if _TYPE_OR_KEYWORD.fullmatch(value) or len(value) < 3:
        return False
    if _EXPRESSION.match(value):
        # Generated passwords hold brackets too, but no words.
        is_jumble = has_letter_and_digit(value) and not re.search("[a-z_]{4}|[A-Z_]{5}", value)
        return is_jumble and len(value) >= 10 and looks_random(value)
    if value[0].isdigit() and not any(map(str.isalpha, value)):
        starts_sentence = re.match(" [a-z]", text[end : end + 2])  # "Secret: 100 ways to save".
        return assignment.sign == "=" or not starts_sentence
    if not _IDENTIFIER.fullmatch(value):
        return not re.fullmatch(r"[^\W\d]++(?:[-/][^\W\d]++)*+[!?]?", value) or _stands_alone(
            text, end, assignment
        )
    if len(value) >= 12 and looks_random(value):
        return True
    is_reference = "." in value or "_" in value
    if any(map(str.isdigit, value)) and not (is_reference and _SECRET_WORD.search(value)):
        return not value.startswith(("self.", "args."))
    if _is_variable(assignment):
        return not text.startswith((",", ")"), end)
    is_camel_case = not (value.islower() or value.isupper() or value.istitle())
    if "." in value or ((is_reference or is_camel_case) and _SECRET_WORD.search(value)):
        return False
    return not normal(assignment.name).endswith(normal(value)) and _stands_alone(
        text, end, assignment
    )


def _stands_alone(text: str, end: int, assignment: _Assignment) -> bool:
    """Whether a plain word is laid out as a setting is, rather than as code or prose."""
    line = _LINE_START.search(assignment.before)
    ends_line = bool(_LINE_END.match(text, end))
    if assignment.sign.startswith(":"):
        return bool(line) and ends_line
    if line and line["indent"] and not assignment.name.isupper():
        return False
    if assignment.sign == "=" and not assignment.gap:  # As in a connection string.
        return ends_line or text.startswith((" ", ";", "&", '"', "'"), end)
    return bool(line) and ends_line and not assignment.name.startswith("self.")
