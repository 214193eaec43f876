"""Secrets that show by their own form, such as a service's prefix, whatever name they are under."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tracebus.events import MASK
from tracebus.values._secrets.likeness import has_letter_and_digit, is_placeholder, looks_random


class Hit(NamedTuple):
    """Where a secret lies in a text, and what is to stand there."""

    start: int
    end: int
    replacement: str = MASK


# What follows a prefix, and the prefixes of that form. These are enough to make it a secret.
_DISTINCT = {
    r"(?![a-z]{1,15}+(?:-[a-z]{1,15}+){0,30}+(?![\w-]))[\w-]{16,}": "sk-",
    r"\w{20,}": "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_",
    r"[A-Za-z0-9-]{10,}": "xapp- " + " ".join(f"xox{kind}-" for kind in "abcdeoprs"),
    r"[A-Za-z0-9]{10,}": "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_",
    r"[\w-]{5,1000}+\.[\w-]++\.[\w-]*+(?:\.[\w-]{16,}+\.[\w-]{16,})?": "eyJ",
    r"[\w-]{35}(?![\w+/=-])": "AIza",
    r"[A-Z0-9]{16}(?![\w+/=-])": "AKIA ASIA ABIA ACCA",
    r"[A-Za-z0-9]{12,20}(?![\w+/=-])": "LTAI",
    r"[a-f0-9]{32}(?:-\d)?(?!\w)": "dapi",
    r"[\w-]{20,24}\.[\w-]{40,}": "SG.",
    r"[\w-]{60}(?![\w+/=-])": "EAAA",
    r"(?:QmVkcm9ja0FQSUtleS|YmVkcm9jay5hbWF6b25hd3MuY29t)[\w+/=]{20,}": "ABSK bedrock-api-key-",
    r"(?P<secret>[\w/-]{30,})": (
        "hooks.slack.com/services/ hooks.slack.com/workflows/ hooks.slack.com/triggers/ "
        "discord.com/api/webhooks/ discordapp.com/api/webhooks/"
    ),
    r"(?P<secret>[\w@/-]{70,})": "webhook.office.com/webhookb2/",
    r"[A-Za-z0-9]{69}(?![\w+/=-])": "AKCp",
    r"[A-Za-z0-9]{100,}+(?![+/=_-])": "EAAC EAAM",
    r"[a-f0-9]{24}-[a-f0-9]{146}": "v1.0-",
    r"[A-Z0-9]{6}-[A-Z0-9]{6}-?[A-Z0-9]{5}(?:-[A-Z0-9]{5}){3}(?![\w-])": "A3-",
    r"[\w~.-]{31,34}(?![\w~-])": "7Q~ 8Q~",
    r"\d{6,12}:(?P<secret>[\w-]{30,})": "api.telegram.org/bot",
}
# These could also start an identifier, so what follows has to look random.
_BEFORE_RANDOM_TEXT = {
    r"[\w-]{20,}+(?:\.[a-z0-9]{2}\.?[a-z0-9]{7,9}\b)?": (
        "glpat- gldt- glrt- glptt- glcbt- glft- glffct- glimt- gloas- glsoat- glagent-"
    ),
    r"[\w-]{22,}": (
        # Models, and the services around them.
        "hf_ api_org_ gsk_ xai- pplx- r8_ nvapi- csk- fw_ tgp_v1_ pcsk_ tvly- lsv2_pt_ lsv2_sk_ "
        "jina_ llx- e2b_ pylf_v1_ wandb_v1_ apify_api_ fc- sk_ "
        # Clouds and databases.
        "GOCSPX- dop_v1_ doo_v1_ dor_v1_ fo1_ nfp_ sbp_ sb_secret_ pscale_tkn_ pscale_pw_ "
        "pscale_oauth_ pul- HRKU- tskey- hvs. hvb. dp.pt. dp.st. AGE-SECRET-KEY- "
        ".atlasv1. tk-us- dnkey- ico- AQVN sha256~ "
        # Payments and shops.
        "whsec_ sq0atp- sq0csp- shpat_ shpca_ shppa_ shpss_ FLWSECK- FLWSECK_TEST- "
        "EZAK shippo_live_ shippo_test_ duffel_live_ duffel_test_ access-production- "
        # Code and packages.
        "npm_ pypi- rubygems_ dckr_pat_ dckr_oat_ sgp_ CLOJARS_ squ_ sqp_ sqa_ "
        # Monitoring, mail and work.
        "glsa_ sntryu_ NRAK- PMAK- lin_api_ ntn_ pnu_ xkeysib- figd_ NRII- p8e- "
        "fio-u- rdme_ tfp_"
    ),
    r"[\w+/=-]{32,}": (
        "glc_ eyJrIjoi sntrys_ fm1a_ fm1r_ fm2_ ops_eyJ ATATT3 ATCTT3 ATBB "
        "ZXlKaGJHY2lP"  # A JWT in base64, as in a Kubernetes secret.
    ),
    r"[\w-][\w.-]{30,}(?<!\.)": "ya29. dt0c01.",
}
_BODIES = {
    prefix: body
    for table in (_DISTINCT, _BEFORE_RANDOM_TEXT)
    for body, prefixes in table.items()
    for prefix in prefixes.split()
}
_NEEDS_RANDOM_TEXT = frozenset(" ".join(_BEFORE_RANDOM_TEXT.values()).split())

_KEY_LABEL = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# Between the lines of a key lie line numbers, headers, or the quotes of a program's strings.
_BETWEEN_LINES = r"""(?:[^"{}-]|-(?!-)|"[\s+,\\]{1,40}")"""
_PRIVATE_KEY = (
    rf"{_KEY_LABEL}(?:"
    rf"(?:[\w+/=\\:,]|(?! [a-z]++ [a-z]++ )\s|-(?!-)){{16,}}+-----END {_KEY_LABEL}"
    rf"|{_BETWEEN_LINES}{{0,160}}?[A-Za-z0-9+/=]{{20,}}+"
    rf"(?:{_BETWEEN_LINES}{{1,60}}?[A-Za-z0-9+/=]{{20,}}+)*+"
    rf"(?:{_BETWEEN_LINES}{{0,100}}?-----END {_KEY_LABEL}|(?:\s|\\n)++[A-Za-z0-9+/=]++(?! \w))?)"
)
_TOKEN = r"[\w.~+/-]"
_ARGUMENT = r"""\\?["']?(?P<secret>[^\s"'\\`$<{\[-][^\s"'\\`]{5,}+)"""
# Words that announce a secret. A token has a digit or is longer than a word: "bearer of news".
_BEARER = rf" *+(?P<secret>(?:(?={_TOKEN}{{0,15}}\d){_TOKEN}{{6,}}|{_TOKEN}{{16,}})(?<!\.)=*)"
_PASSWORD_IN_A_SENTENCE = rf"(?:is:? )?{_ARGUMENT}"
_ANNOUNCED = {
    "-----BEGIN ": _PRIVATE_KEY,
    "Bearer ": _BEARER,
    "bearer ": rf"(?![\d.-]{{1,12}}(?![\w-])){_BEARER}",  # "Pay the bearer 100000 dollars."
    **dict.fromkeys(("password ", "Password ", "PASSWORD "), _PASSWORD_IN_A_SENTENCE),
    **dict.fromkeys(("--token ", "--api-key ", "--secret ", "--client-secret "), _ARGUMENT),
    **dict.fromkeys(("_KEY ", "_TOKEN ", "_SECRET "), _ARGUMENT),  # As after ENV in a Dockerfile.
    **dict.fromkeys(("API key ", "API token "), _PASSWORD_IN_A_SENTENCE),
    **dict.fromkeys(
        ("-u ", "--user "), r"""\\?["']?[\w.@-]{1,64}+:(?P<secret>[^\s"'\\`$<{/][^\s"'\\`]*+)"""
    ),
}
_BODIES |= _ANNOUNCED

STARTS = tuple(_BODIES)
# The marks of Microsoft Entra and of Terraform come after a few random characters.
INNER_MARKS = ("7Q~", "8Q~", ".atlasv1.")

# Shorter prefixes turn up by chance in megabytes of base64.
_UNMISTAKABLE = re.compile(r"sk-(?:proj|ant|svcacct|admin|or-v1)-|eyJ")
_SHORTEST_UNMISTAKABLE = 7
_SHORTEST_BLOB = 160
_BASE64_RUNS = (re.compile(r"[\w-]*+", re.ASCII), re.compile(r"[A-Za-z0-9+/]*+"))
_WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})")
_LONGEST_JUDGED = 400


@cache
def _any_start() -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(STARTS, key=len, reverse=True))))


@cache
def _body(prefix: str) -> re.Pattern[str]:
    return re.compile(_BODIES[prefix], re.ASCII)


def formatted_secret(text: str, start: int) -> Hit | None:
    """The secret that begins, or is announced, at *start*."""
    opening = _any_start().match(text, start)
    if not opening:
        return None
    prefix, after = opening[0], opening.end()
    starts_word = prefix in INNER_MARKS or _WORD_START.match(text, start)
    if prefix not in _ANNOUNCED and (not starts_word or _is_inside_base64(text, start, prefix)):
        return None
    if prefix in _NEEDS_RANDOM_TEXT or _BODIES[prefix].endswith(_ARGUMENT):
        # Judged on a part, or text full of such prefixes would be read again for each.
        sample = _body(prefix).match(text, after, after + _LONGEST_JUDGED)
        if not sample or not _is_convincing(sample):
            return None
    match = _body(prefix).match(text, after)
    if not match:
        return None
    if "secret" not in match.re.groupindex:
        return Hit(start, match.end())
    if is_placeholder(match["secret"]) or (prefix.endswith(("-u ", "user ")) and _is_id(match)):
        return None
    if _BODIES[prefix].endswith(_ARGUMENT):
        return Hit(match.start("secret"), match.end() - text.endswith((".", ","), 0, match.end()))
    return Hit(*match.span("secret"))


def _is_convincing(sample: re.Match[str]) -> bool:
    if "secret" in sample.re.groupindex:
        word = sample["secret"]
        return has_letter_and_digit(word) and not re.search(r"[(\[=]|^\d+-|^(?i:sha|pbkdf)", word)
    longest_part = max(re.split("[-_.]", sample[0]), key=len)
    return len(longest_part) >= 8 and looks_random(longest_part + sample[0][-12:])


def _is_id(match: re.Match[str]) -> bool:
    """Only curl's ``-u`` takes a password. Docker's takes a user and a group."""
    return "curl" not in match.string[max(match.start() - 300, 0) : match.start()]


def _is_inside_base64(text: str, start: int, prefix: str) -> bool:
    if len(prefix) >= _SHORTEST_UNMISTAKABLE or _UNMISTAKABLE.match(text, start):
        return False
    backwards = text[max(start - _SHORTEST_BLOB, 0) : start][::-1]
    for run in _BASE64_RUNS:
        before = run.findall(backwards)[0]
        after = run.findall(text[start : start + _SHORTEST_BLOB])[0]
        follows_escape = text.endswith(("\\n", "\\r", "\\t"), 0, start)
        if not before or follows_escape or len(after) < len(prefix):
            continue
        if len(after) == _SHORTEST_BLOB:
            return True
        if len(before) + len(after) >= _SHORTEST_BLOB and looks_random(before[:40]):
            return True
    return False


# Up to the last @, since a password may hold one. A port followed by a query is no password.
_IN_URL = re.compile(
    r"""://(?:[^\s/:"]*+:(?!\d+[?#,;)])(?P<password>[^\s/"<>]+)|(?P<user>[\w-]{20,}+))@""", re.ASCII
)


def url_secrets(text: str) -> Iterator[Hit]:
    """Passwords in URLs, and tokens that stand in the place of a user."""
    for match in _IN_URL.finditer(text):
        if match["password"] and not is_placeholder(match["password"]):
            yield Hit(*match.span("password"))
        elif match["user"] and looks_random(match["user"]):
            yield Hit(*match.span("user"))
