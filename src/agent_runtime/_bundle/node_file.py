"""Parsing node.json."""

import math
import posixpath
import re
from collections.abc import Callable

from .._failure import nearest
from .._values import admit
from . import model
from .fields import Fields, Findings
from .model import ValuePath
from .prompt_config import NodeContext, parse_model, parse_prompt
from .source import Source

_ORDERINGS = ("gt", "gte", "lt", "lte")
_LENGTHS = tuple(f"length_{op}" for op in ("eq", "ne", *_ORDERINGS))
_OPERATORS = ("eq", "ne", *_ORDERINGS, "contains", "in", "exists", *_LENGTHS)
_FILE_TYPES = ("file_path", "file_path_array")
_PLAIN_TYPES = ("", "string", "number", "integer", "boolean", "object", "array", "file")


def parse_node(fields: Fields, ref: str, source: Source) -> model.Node:
    folder = posixpath.dirname(fields.file)
    node_type = fields.text("type")
    fields.text("description")
    bindings = {name: _binding(item) for name, item in fields.children_by_name("inputs")}
    schema = admit(fields.get("output_schema", dict) or {})
    raw_config = fields.get("config", dict) or {}

    policy = fields.text("on_error")
    retry = re.fullmatch(r"retry:\+?0*([1-9][0-9]{0,17})", policy)
    policy_error = ""
    if not retry and policy not in ("", "fail", "skip"):
        policy_error = f'on_error {policy!r} is not "fail", "skip" or "retry:N" with N at least 1.'
        fields.warn("on_error", policy_error.removeprefix("on_error "))

    # The Go binary meets a mistake in `config` only if the node runs, so none refuses a bundle.
    found = Findings()
    settings = Fields(raw_config, fields.file, found, "config", any_case=False)
    config: model.Config
    if parse := _PARSERS.get(node_type):
        config = parse(settings, NodeContext(source, folder, bindings, schema))
        settings.warn_of_unread_keys()
    else:
        hint = nearest(node_type, _PARSERS)
        found.errors.append(f"{fields.file}: type: unknown node type {node_type!r}.{hint}")
    if found.errors:
        config = model.Broken(" ".join(found.errors))
    fields.findings.warnings += [f"{error} The node fails if it runs." for error in found.errors]
    fields.findings.warnings += found.warnings
    fields.findings.mistakes += found.mistakes

    return model.Node(
        ref=ref,
        folder=folder,
        file=fields.file,
        type=node_type,
        bindings=dict(sorted(bindings.items())),
        config=config,
        raw_config=raw_config,
        skip=policy == "skip",
        retries=int(retry[1]) if retry else 0,
        policy_error=policy_error,
    )


def _binding(fields: Fields) -> model.Binding:
    kind = fields.text("type")
    if kind not in _FILE_TYPES + _PLAIN_TYPES:
        fields.warn("type", f"{kind!r} has no effect.{nearest(kind, _FILE_TYPES)}")
    return model.Binding(ValuePath(fields.text("from")), kind, bool(fields.get("optional", bool)))


def _tool_call(fields: Fields, node: NodeContext) -> model.ToolCall:
    args = admit(fields.get("args", dict) or {})
    for name, value in args.items():
        if isinstance(value, str):
            args[name] = node.template(value, fields, f"args.{name}")
    return model.ToolCall(fields.text("tool", required=True), args)


def _router(fields: Fields, node: NodeContext) -> model.Router:
    decisions = [_decision(item, node) for item in fields.child("decide_with")]
    names = [*node.bindings, *(["decision"] if decisions else [])]
    branches = [_branch(item, names) for item in fields.children("branches")]
    if not branches:
        fields.warn("branches", "is empty, so no branch can match.")
    if any(branch.when is None for branch in branches[:-1]):
        fields.warn("branches", "the branches after the default are never tried. Move it last.")
    return model.Router(branches, decisions[0] if decisions else None)


def _decision(fields: Fields, node: NodeContext) -> model.Decision:
    prompt, file = fields.text("prompt", required=True), ""
    if prompt.startswith("./"):
        file = posixpath.normpath(f"{node.folder}/{prompt}")
        prompt = node.read(file, fields, "prompt")
    choices = fields.texts("choices")
    if not choices:
        fields.error("choices", "is required.")
    settings = parse_model(fields, 0, fields.at_least("max_tokens", 0) or 8192)
    return model.Decision(settings, node.template(prompt, fields, "prompt"), choices, file)


def _branch(fields: Fields, names: list[str]) -> model.Branch:
    conditions = [_condition(item, names) for item in fields.child("when")]
    if bool(conditions) == bool(fields.get("default", bool)):
        fields.error("", 'needs exactly one of "when" and "default": true.')
    return model.Branch(fields.text("goto", required=True), conditions[0] if conditions else None)


def _condition(fields: Fields, names: list[str]) -> model.Condition:
    name, op, value = fields.text("field"), fields.text("op"), admit(fields.raw("value"))
    problem = ""
    if op not in _OPERATORS:
        fields.error("op", f"unknown operator {op!r}.{nearest(op, _OPERATORS)}")
    elif op == "exists":
        problem = "" if value is None else "must be left out for 'exists'."
    elif not fields.has("value"):
        problem = f"is required for {op!r}."
    elif op == "in" and not isinstance(value, list | None):
        problem = "must be an array for 'in'."
    elif op in _ORDERINGS + _LENGTHS and isinstance(value, str | bool | list | dict):
        problem = f"must be a number for {op!r}."
    if problem:
        fields.warn("value", problem)
    if name not in names:
        fields.warn("field", f"{name!r} is not one of the node's inputs.{nearest(name, names)}")
    return model.Condition(name, op, value, problem)


def _iteration(fields: Fields) -> tuple[ValuePath, str, str]:
    if not fields.has("as"):
        fields.error("as", "is required.")
    over = ValuePath(fields.text("over", required=True))
    return over, fields.text("as"), fields.text("do", required=True)


def _map(fields: Fields, node: NodeContext) -> model.Map:
    unlimited = fields.raw("concurrency") == "unlimited"
    concurrency = math.inf if unlimited else fields.get("concurrency", int) or 1
    return model.Map(*_iteration(fields), concurrency)


def _loop(fields: Fields, node: NodeContext) -> model.Loop:
    return model.Loop(
        *_iteration(fields),
        append_from=fields.text("append_from"),
        accumulate=fields.text("accumulate") or "items",
        max_iterations=fields.at_least("max_iterations", 1) or 1000,
    )


def _parallel(fields: Fields, node: NodeContext) -> model.Parallel:
    if not fields.has("branches"):
        fields.error("branches", "is required.")
    return model.Parallel(fields.texts_by_name("branches"))


def _subflow(fields: Fields, node: NodeContext) -> model.Subflow:
    flow = fields.raw("flow")  # Checked with the flows that list the node.
    return model.Subflow(flow if isinstance(flow, str) else "")


_PARSERS: dict[str, Callable[[Fields, NodeContext], model.Config]] = {
    "tool_call": _tool_call,
    "prompt": parse_prompt,
    "router": _router,
    "map": _map,
    "loop": _loop,
    "parallel": _parallel,
    "subflow": _subflow,
}
