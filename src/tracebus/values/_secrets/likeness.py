"""What a piece of text looks like: a placeholder, words, or something drawn at random."""

import re

from tracebus.events import MASK
from tracebus.values._secrets.names import Secrecy

# Text is judged by its start, so that a judgement takes a bounded time.
JUDGED_LENGTH = 200

_VARIABLE = r"[A-Za-z_][A-Za-z_.]*+(?:(?<=_)\d++)?"
_PLACEHOLDER = re.compile(
    rf"""(?:(?i:bearer|basic|token)\ )?(?:
        | (?:{re.escape(MASK)})++ | \[(?i:redacted|hidden|filtered)\]
        | (?:[a-z]{{2,4}}[-_])?(?:\*{{3,}}|[xX]{{3,}}|\.{{3}}|…|•{{3,}})
        | \$[A-Z][A-Z_]++ | \$\{{{_VARIABLE}\}} | %[A-Z_]{{3,}}% | %s | %\([a-z_]++\)s
        | \$?\{{\{{[A-Za-z_.\ |]++\}}\}} | \{{(?:[a-z_.]*+|[A-Z_]++|[a-z]++(?:[A-Z][a-z]++)++)\}}
        | <(?:[a-z_\ -]++|[A-Z_\ -]++|(?i:your|insert|enter)[A-Za-z_\ -]++)>
        | (?i:(?:your|insert)[-_\ ](?:[a-z]++[-_\ ]){{0,3}}(?:key|token|secret|password)
            (?:[-_\ ]here)?)
        | (?i:none|null|nil|undefined|true|false|n/a|str|string|required|optional|missing|redacted
            |yes|no|approved|denied|declined|granted|pending|expired|invalid|enabled|disabled)
    )""",
    re.VERBOSE,
)
# A sentence about a secret, as in a form's error or a parameter's description.
_DESCRIPTION = re.compile(
    r"(?:(?:The|Your|Enter|Invalid|Missing) (?:[A-Za-z']++ ){0,4}?(?:password|key|token|secret)"
    r"(?: (?:for|of|to|used)(?: [A-Za-z']++)++)?"
    r"|(?:(?:This field|Password) (?:is required|must|may not|cannot)|Must)(?: \w++)*+)\.?"
)
_ONE_TOKEN = re.compile(r"(?:(?i:bearer|basic|token) )?([!#-&*-;=?-Z^_a-z|~]++)")
_WORD = re.compile(r"[A-Z]?[a-z]++|[A-Z]++(?![a-z])|[A-Z]|\d++")
_UNSPEAKABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{7}")
_NO_CREDENTIAL = re.compile(
    r"0x[0-9a-fA-F]{40}$"  # The address of a blockchain's token.
    r"|[a-z][a-z0-9+]*+://|arn:|\d{4}-\d\d-\d\d(?:$|T)|token_id:"
    r"|(?:~|\.\.?)?(?:/[a-z_.][a-z\d_.-]*+){2}|/(?:Users|home|tmp|app)/|(?:~|\.\.?)/"
    r"|[\w./-]+\.(?:json|pem|key|txt|ya?ml|py)$"
)


def is_placeholder(text: str) -> bool:
    """Whether *text* stands where a secret would: ``${API_KEY}``, ``<your key>``, ``***``."""
    return len(text) <= JUDGED_LENGTH and bool(_PLACEHOLDER.fullmatch(text))


def looks_random(text: str) -> bool:
    """Names are made of words. Random text changes between cases and digits too often for that."""
    text = text[:JUDGED_LENGTH]
    words = _WORD.findall(text)
    if len(words) >= 4 and sum(map(len, words)) < 3.2 * len(words):
        return True
    numbers = sum(map(str.isdigit, words))
    return numbers >= 3 or bool(_UNSPEAKABLE.search(text)) or any(len(w) > 24 for w in words)


def has_letter_and_digit(text: str) -> bool:
    return any(map(str.isdigit, text)) and any(map(str.isalpha, text))


def is_secret_text(text: str, secrecy: Secrecy) -> bool:
    """Whether *text* is to be masked under a name of that *secrecy*."""
    if secrecy >= Secrecy.CERTAIN:
        if secrecy is Secrecy.DECLARED or len(text) > JUDGED_LENGTH:
            return True
        return not (is_placeholder(text) or _DESCRIPTION.fullmatch(text))
    if len(text) < 8 or not secrecy:
        return False
    match = _ONE_TOKEN.fullmatch(text[:JUDGED_LENGTH].replace("; ", ";").rstrip())
    if not match or _NO_CREDENTIAL.match(match[1]) or is_placeholder(text):
        return False
    token = match[1]
    if len(token) >= 16 and looks_random(token):
        return True
    is_phrase = token.islower() and token.count("-") >= 2
    return secrecy >= Secrecy.LIKELY and (has_letter_and_digit(token) or is_phrase)
