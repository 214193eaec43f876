"""Turning a file of tests, or a call from Python, into assertions. Nothing unknown gets by."""

import inspect
from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from tracebus.analysis._checks.assertions import ASSERTIONS, ParameterError, Subject, normalise
from tracebus.analysis._checks.documents import CheckFileError, Mapping, Sequence
from tracebus.analysis._diff.values import show_value

Assertion = Callable[[Subject], str | None]


class Check(msgspec.Struct, frozen=True):
    """``message`` is the author's own, to show if the assertion fails."""

    type: str
    assertion: Assertion
    line: int
    message: str


class Case(msgspec.Struct, frozen=True):
    name: str
    path: Path
    line: int
    checks: list[Check]


def build_assertion(kind: str, params: dict[str, Any]) -> Assertion:
    """Return the assertion as a function of the subject alone. Raises ParameterError."""
    _, *declared = inspect.signature(ASSERTIONS[kind]).parameters.values()
    known = {_camel_case(parameter.name): parameter for parameter in declared}
    values = {}
    for key, value in params.items():
        if key not in known:
            raise ParameterError(key, _unknown(f"parameter of {kind}", key, known))
        try:
            values[key] = msgspec.convert(value, known[key].annotation)
        except msgspec.ValidationError:
            wanted = known[key].annotation.__metadata__[0].description
            raise ParameterError(key, f"{key} must be {wanted}, not {show_value(value)}.") from None
    for key, parameter in known.items():
        if parameter.default is parameter.empty and key not in params:
            raise ParameterError(key, f"{kind} needs the parameter {key!r}.")
    normalise(values)
    return partial(ASSERTIONS[kind], **{known[key].name: values[key] for key in values})


def _camel_case(name: str) -> str:
    return name[0] + name.title().replace("_", "")[1:]


def read_cases(path: Path) -> list[Case]:
    """Raises CheckFileError."""
    from tracebus.analysis._checks.yaml import read_yaml  # PyYAML is slow to import.

    return _CheckFileParser(path).cases(read_yaml(path))


def _unknown(what: str, name: object, known: Collection[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in known}
    close = get_close_matches(str(name).lower()[:100], by_lower_case, n=1, cutoff=0.7)
    guess = f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
    choices = f"Use one of: {', '.join(known)}." if known else "It takes none."
    return f"{show_value(name)} is not a known {what}.{guess} {choices}"


class _CheckFileParser:
    def __init__(self, path: Path) -> None:
        self._path = path

    def cases(self, document: Any) -> list[Case]:
        top = self._mapping(document, 1, "the file", ("tests",))
        return [self._case(*item) for item in self._items(top, "tests")]

    def _case(self, value: Any, line: int) -> Case:
        test = self._mapping(
            value, line, "a test", ("name", "assertions"), ("description", "traceFile")
        )
        name = self._text(test, "name")
        if not name:
            raise self._error(test.lines["name"], "the test's name is empty. Give it one.")
        checks = [self._check(*item) for item in self._items(test, "assertions")]
        return Case(name, self._path, line, checks)

    def _check(self, value: Any, line: int) -> Check:
        entry = self._mapping(value, line, "an assertion", ("type",), ("params", "message"))
        kind, params = self._text(entry, "type"), entry.get("params")
        if kind == "custom":
            problem = "the type 'custom' checks nothing. Write it in Python, with tracebus.testing."
            raise self._error(entry.lines["type"], problem)
        if kind not in ASSERTIONS:
            raise self._error(entry.lines["type"], _unknown("assertion type", kind, ASSERTIONS))
        if not isinstance(params, Mapping | None):
            raise self._error(entry.lines["params"], "params must be a mapping, as in {count: 8}.")
        try:
            assertion = build_assertion(kind, params or {})
        except ParameterError as error:
            where = params.lines.get(error.key, line) if params else line
            raise self._error(where, str(error)) from None
        return Check(kind, assertion, line, self._text(entry, "message"))

    def _mapping(
        self,
        value: Any,
        line: int,
        what: str,
        required: tuple[str, ...],
        optional: tuple[str, ...] = (),
    ) -> Mapping:
        if not isinstance(value, Mapping):
            keys = " and ".join(map(repr, required))
            found = "but it is empty" if value is None else f"not {show_value(value)}"
            raise self._error(line, f"{what} must be a mapping with {keys}, {found}.")
        known = (*required, *optional)
        for key in value:
            if key not in known:
                raise self._error(value.lines[key], _unknown(f"key of {what}", key, known))
        for key in required:
            if key not in value:
                raise self._error(line, f"{what} needs the key {key!r}.")
        return value

    def _items(self, mapping: Mapping, key: str) -> list[tuple[Any, int]]:
        items = mapping[key]
        if not (isinstance(items, Sequence) and items):
            problem = f"{key} must be a list of one or more items, each starting with '- '."
            raise self._error(mapping.lines[key], problem)
        return list(zip(items, items.lines, strict=True))

    def _text(self, mapping: Mapping, key: str) -> str:
        value = mapping.get(key)
        if isinstance(value, dict | list):
            raise self._error(mapping.lines[key], f"{key} must be text. Put it in quotes.")
        return "" if value is None else str(value)

    def _error(self, line: int, problem: str) -> CheckFileError:
        return CheckFileError(f"{self._path}:{line}: {problem}")
