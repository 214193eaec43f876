"""What a loaded bundle consists of."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from .._failure import Failure, nearest
from .._providers.exchange import ModelSettings
from .._values import Object, as_text, compact_json
from .source import Source

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}", re.ASCII)


class ValuePath:
    """A path such as `$.node.output.key`. `root` is None if it does not start with `$.`."""

    def __init__(self, text: str) -> None:
        self.text = text
        root, *keys = text[2:].split(".")
        self.root = root if text.startswith("$.") else None
        self.keys = tuple(keys)


class Template:
    """Text with `{{ name }}` placeholders."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._names = dict.fromkeys(_PLACEHOLDER.findall(text))

    def problems(self, bound: Mapping[str, Any]) -> Iterator[str]:
        for name in self._names:
            if name not in bound:
                yield f"placeholder {name!r} is not one of the node's inputs.{nearest(name, bound)}"

    def render(self, values: Mapping[str, Any]) -> str:
        for problem in self.problems(values):
            raise Failure(problem)
        return _PLACEHOLDER.sub(lambda placeholder: as_text(values[placeholder[1]]), self.text)


class Broken(Struct):
    """Settings that cannot be used. The bundle still loads, and the node fails if it runs."""

    reason: str


class ToolCall(Struct):
    tool: str
    args: dict[str, Template | Any]


class Attachment(Struct):
    """The file, or with `sequence` the files, of one binding."""

    binding: str
    sequence: bool = False
    label: Template | None = None
    image_key: str = ""


class PromptTurn(Struct):
    role: str
    content: Template | list[Template | Attachment]


class Prompt(Struct):
    model: ModelSettings
    system: Template
    user: Template
    turns: list[PromptTurn] | None
    tools: dict[str, str]  # The name that the model sees, to the reference.
    hosted_tools: list[str]
    max_tool_iterations: int
    schema: Object
    validator: Any  # A jsonschema validator, or None if answers cannot be checked.


class Condition(Struct):
    field: str
    op: str
    value: Any
    problem: str  # Why it fails if it is tried.

    def __str__(self) -> str:
        value = "" if self.op == "exists" else f" {compact_json(self.value)}"
        return f"{self.field} {self.op}{value}"


class Branch(Struct):
    goto: str
    when: Condition | None


class Decision(Struct):
    model: ModelSettings
    prompt: Template
    choices: list[str]
    prompt_file: str  # Within the bundle; empty if the prompt is inline.


class Router(Struct):
    branches: list[Branch]
    decide_with: Decision | None


class Map(Struct):
    over: ValuePath
    variable: str
    do: str
    concurrency: float  # Infinite for "unlimited".


class Loop(Struct):
    over: ValuePath
    variable: str
    do: str
    append_from: str
    accumulate: str
    max_iterations: int


class Parallel(Struct):
    branches: dict[str, str]


class Subflow(Struct):
    flow: str


Config = ToolCall | Prompt | Router | Map | Loop | Parallel | Subflow | Broken


class Binding(Struct):
    path: ValuePath
    type: str
    optional: bool


class Node(Struct):
    ref: str
    folder: str  # Within the bundle.
    file: str
    type: str
    bindings: dict[str, Binding]
    config: Config
    raw_config: Object
    skip: bool
    retries: int
    policy_error: str  # Why `on_error` cannot be used.
    assets: dict[str, str] | None = None  # Digests of its other files, once reuse needs them.

    @property
    def model(self) -> ModelSettings | None:
        if isinstance(self.config, Router) and self.config.decide_with:
            return self.config.decide_with.model
        return self.config.model if isinstance(self.config, Prompt) else None

    @property
    def targets(self) -> list[str]:
        """The local names that a router can go to."""
        return [b.goto for b in self.config.branches] if isinstance(self.config, Router) else []

    @property
    def paths(self) -> dict[str, ValuePath]:
        """Every path that this node reads, by the key that it is written under."""
        paths = {f"inputs.{name}.from": bound.path for name, bound in self.bindings.items()}
        if isinstance(self.config, Map | Loop):
            paths["config.over"] = self.config.over
        return paths

    @property
    def children(self) -> list[str]:
        """The local names that this node runs."""
        if isinstance(self.config, Map | Loop):
            return [self.config.do]
        return list(self.config.branches.values()) if isinstance(self.config, Parallel) else []


class Flow(Struct):
    ref: str
    file: str
    entry: str
    refs: dict[str, str]  # Local name to node reference, as written.
    edges: list[tuple[str, str]]
    input_types: dict[str, str]
    outputs: dict[str, list[ValuePath]]  # The first that is not null wins.
    nodes: dict[str, Node] = {}
    successors: dict[str, str] = {}

    def names_within(self, top: str) -> list[str]:
        """*top*, and the local names that it runs, at any depth."""
        names = [top]
        for name in names:
            children = self.nodes[name].children if name in self.nodes else []
            names += [child for child in dict.fromkeys(children) if child not in names]
        return names


class Signature(Struct):
    description: str = ""
    input_schema: Object = {}
    timeout_seconds: int = 0
    output_schema: Object = {}


class Bundle(Struct):
    source: Source
    name: str = ""
    version: str = ""
    entry: str = ""
    tools_required: list[str] = []
    flows: dict[str, Flow] = {}
    nodes: dict[str, Node] = {}
    signatures: dict[str, Signature] = {}
    warnings: list[str] = []
    mistakes: list[str] = []  # Those of the warnings that fail validation.
    #: Files that could not be read. They count as present, so that each is reported once.
    unread: set[str] = set()
    #: The local name and settings of each node that asks a model, in any flow a run can enter.
    models: list[tuple[str, ModelSettings]] = []

    def nodes_from(self, flow_ref: str) -> Iterator[tuple[str, Node]]:
        """Yield the nodes that a flow lists, and those of the flows that it can enter."""
        flows = [flow_ref]
        for ref in flows:
            for name, node in self.flows[ref].nodes.items():
                yield name, node
                if isinstance(node.config, Subflow) and node.config.flow not in flows:
                    flows.append(node.config.flow)


def is_reference(text: str) -> bool:
    name, _, version = text.partition("@")
    return bool(name and version)


def is_hosted(tool: str) -> bool:
    return ":" in tool
