"""Reading YAML as JSON data that remembers its lines."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tracebus.analysis._checks.documents import CheckFileError, Mapping, Sequence

_MOST_BYTES = 2**20
_MOST_LEVELS = 100
# Counted with aliases written out, since a few of them can stand for billions.
_MOST_VALUES = 1_000_000

_TAG = "tag:yaml.org,2002:"


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise CheckFileError(
            f"{path} cannot be read: {error.strerror}. Name a YAML file of tests."
        ) from error
    if len(content) > _MOST_BYTES:
        raise CheckFileError(f"{path} is larger than 1 MiB. Split it into several files.")
    try:
        return yaml.load(content, _LineKeepingLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        remedy = " Indent with spaces." if "'\\t'" in cause else ""
        if "\N{NO-BREAK SPACE}".encode() in content:
            remedy += " The file has no-break spaces, as from a web page: use plain ones."
        raise CheckFileError(
            f"{path}:{mark.line + 1 if mark else 1}: the YAML cannot be read: {cause}.{remedy}"
        ) from error
    except yaml.reader.ReaderError as error:
        raise CheckFileError(
            f"{path} is not UTF-8 text ({error.reason}, at position {error.position}). "
            "Save it as UTF-8."
        ) from error
    except (ValueError, LookupError) as error:  # As from `!!int many`.
        raise CheckFileError(f"{path}: a value does not fit its type ({error}).") from error


def _refuse(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _LineKeepingLoader(yaml.SafeLoader):
    # PyYAML follows YAML 1.1, where no, 12:30 and 2026-01-31 are not text. A recording is JSON, so
    # only JSON's types are kept, and only their usual spellings.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]
    yaml_constructors: ClassVar[dict[Any, Any]] = {
        tag: yaml.SafeLoader.yaml_constructors[tag]
        for tag in (None, *(_TAG + name for name in ("null", "bool", "int", "float", "str")))
    }

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._level = 0
        self._extents: dict[Node, tuple[int, int]] = {}  # Values, and levels.

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        mark = self.peek_event().start_mark  # type: ignore[no-untyped-call]
        self._level += 1
        if self._level > _MOST_LEVELS:
            raise _refuse(f"it nests more than {_MOST_LEVELS} levels deep", mark)
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        self._level -= 1
        if not is_alias:
            self._extents[node] = self._measure(node)
        elif node not in self._extents:
            raise _refuse("an alias refers to a value that holds it", mark)
        values, levels = self._extents[node]
        if values > _MOST_VALUES or levels > _MOST_LEVELS:
            limits = f"{_MOST_VALUES:,} values or {_MOST_LEVELS} levels"
            raise _refuse(f"its aliases stand for more than {limits}", mark)
        return node

    def _measure(self, node: Node) -> tuple[int, int]:
        members = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            _check_keys(node)
            members = [value for _, value in node.value]
        extents = [self._extents[member] for member in members]
        return 1 + sum(e[0] for e in extents), 1 + max((e[1] for e in extents), default=0)

    def lined_mapping(self, node: Node) -> Mapping:
        if not isinstance(node, MappingNode):
            raise _refuse("expected a mapping", node.start_mark)
        self.flatten_mapping(node)
        mapping = Mapping((key.value, self.construct_object(value)) for key, value in node.value)
        mapping.lines = {key.value: key.start_mark.line + 1 for key, _ in node.value}
        return mapping

    def lined_sequence(self, node: Any) -> Sequence:
        sequence = Sequence(self.construct_sequence(node))
        sequence.lines = [item.start_mark.line + 1 for item in node.value]
        return sequence


def _check_keys(node: MappingNode) -> None:
    """PyYAML would keep the last of two equal keys, and so drop checks in silence."""
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, ScalarNode):
            raise _refuse("a key must be text", key.start_mark)
        if key.value in seen:
            raise _refuse(f"the key {key.value!r} appears twice", key.start_mark)
        seen.add(key.value)


_LineKeepingLoader.add_constructor(_TAG + "map", _LineKeepingLoader.lined_mapping)
_LineKeepingLoader.add_constructor(_TAG + "seq", _LineKeepingLoader.lined_sequence)
for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _LineKeepingLoader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), None)
