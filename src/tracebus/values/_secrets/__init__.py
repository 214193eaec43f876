"""The built-in rules for what is a secret. They know nothing of Python objects or of runs."""

from tracebus.values._secrets.assignments import assigned_secrets
from tracebus.values._secrets.formats import Span, formatted_secret, url_secrets
from tracebus.values._secrets.likeness import is_placeholder, is_secret_text, looks_random
from tracebus.values._secrets.names import LONGEST_NAME, Names, Secrecy, normal
from tracebus.values._secrets.scan import FOLD_JSON, Scanner, occurrences, strings_at, strings_in
from tracebus.values._secrets.structures import hidden, secrecy_of_entry
from tracebus.values._secrets.variables import Variables
