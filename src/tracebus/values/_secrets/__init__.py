"""The built-in rules for what is a secret. They know nothing of Python objects or of runs."""

from tracebus.values._secrets.assignments import assigned_secrets
from tracebus.values._secrets.formats import Hit, formatted_secret, url_secrets
from tracebus.values._secrets.likeness import is_placeholder, is_secret_text, looks_random
from tracebus.values._secrets.names import LONGEST_NAME, Names, Secrecy, normal, words
from tracebus.values._secrets.scan import FOLD_JSON, Scanner, occurrences, strings_at, strings_in
from tracebus.values._secrets.structures import hidden, secrecy_of_entry
from tracebus.values._secrets.variables import Variables

__all__ = [
    "FOLD_JSON",
    "LONGEST_NAME",
    "Hit",
    "Names",
    "Scanner",
    "Secrecy",
    "Variables",
    "assigned_secrets",
    "formatted_secret",
    "hidden",
    "is_placeholder",
    "is_secret_text",
    "looks_random",
    "normal",
    "occurrences",
    "secrecy_of_entry",
    "strings_at",
    "strings_in",
    "url_secrets",
    "words",
]
