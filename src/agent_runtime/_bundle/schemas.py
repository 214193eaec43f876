"""Warnings that come from the schemas of outputs: keys and values that cannot occur."""

from collections.abc import Iterator
from typing import Any

from .._failure import nearest
from .._values import Object, compact_json, equal
from . import model

# By these, a schema can have keys that its `properties` do not list.
_MORE_KEYS = {"patternProperties", "allOf", "anyOf", "oneOf", "$ref", "then", "else"}


def schema_warnings(flow: model.Flow, bundle: model.Bundle) -> Iterator[str]:
    places = [(f"{flow.file}: outputs.{k}", p) for k, paths in flow.outputs.items() for p in paths]
    for node in flow.nodes.values():
        places += [(f"{node.file}: {key}", path) for key, path in node.paths.items()]
        if isinstance(node.config, model.Router):
            yield from _impossible_values(node, node.config, flow, bundle)
    for where, path in places:
        if problem := _follow(path, flow, bundle)[1]:
            yield f"{where}: path {path.text!r}: {problem}"


def _follow(path: model.ValuePath, flow: model.Flow, bundle: model.Bundle) -> tuple[Object, str]:
    """Return the schema of the value at *path*, empty if unknown, and any key that is lacking."""
    node = flow.nodes.get(path.root or "")
    if node is None or path.keys[:1] != ("output",):
        return {}, ""
    schema: Any = _output_schema(node, bundle)
    for key in path.keys[1:]:
        properties = schema.get("properties")
        if not isinstance(properties, dict):
            return {}, ""
        if key not in properties:
            has_others = schema.get("additionalProperties") or schema.keys() & _MORE_KEYS
            lacking = f"the output of {path.root!r} has no key {key!r}.{nearest(key, properties)}"
            return {}, "" if has_others else lacking
        schema = properties[key] if isinstance(properties[key], dict) else {}
    return schema, ""


def _output_schema(node: model.Node, bundle: model.Bundle) -> Object:
    match node.config:
        case model.Prompt(schema=schema):
            return schema
        case model.ToolCall(tool=tool) if tool in bundle.signatures:
            return bundle.signatures[tool].output_schema
        case model.Subflow(flow=ref) if ref in bundle.flows:
            return {"properties": dict.fromkeys(bundle.flows[ref].outputs)}
    return {}


def _impossible_values(
    node: model.Node, router: model.Router, flow: model.Flow, bundle: model.Bundle
) -> Iterator[str]:
    for index, branch in enumerate(router.branches):
        when = branch.when
        if when is None or when.problem or when.op not in ("eq", "ne", "in"):
            continue
        allowed = None
        if when.field == "decision" and router.decide_with:
            allowed = router.decide_with.choices
        elif when.field in node.bindings:
            allowed = _follow(node.bindings[when.field].path, flow, bundle)[0].get("enum")
        if not isinstance(allowed, list):
            continue
        for value in (when.value or []) if when.op == "in" else [when.value]:
            if value is not None and not any(equal(value, each) for each in allowed):
                yield (
                    f"{node.file}: config.branches[{index}].when.value: {when.field!r} is never "
                    f"{compact_json(value)}, but one of {compact_json(allowed)}."
                )
