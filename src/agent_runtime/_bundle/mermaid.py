"""A bundle's flows as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from . import model

_BRACKETS = {
    "prompt": ("([", "])"),
    "router": ("{", "}"),
    "map": ("[/", "/]"),
    "loop": ("[/", "/]"),
    "parallel": ("[/", "/]"),
    "subflow": ("[[", "]]"),
}


def as_mermaid(bundle: model.Bundle) -> str:
    """Each flow that a run can enter is a box. Dotted arrows lead to what a node runs."""
    configs = [node.config for _, node in bundle.nodes_from(bundle.entry)]
    inner = [config.flow for config in configs if isinstance(config, model.Subflow)]
    flows = [bundle.flows[ref] for ref in dict.fromkeys([bundle.entry, *inner])]
    # Users' names can be Mermaid's keywords, so they are only ever labels.
    places = [(flow.ref, name) for flow in flows for name in flow.nodes]
    ids = {place: f"n{number}" for number, place in enumerate(places, 1)}
    lines = ["flowchart TD"]
    for number, flow in enumerate(flows, 1):
        lines.append(f"  subgraph flow{number}[{_label(flow.ref)}]")
        for name, node in flow.nodes.items():
            opening, closing = _BRACKETS.get(node.type, ("[", "]"))
            lines.append(f"    {ids[flow.ref, name]}{opening}{_label(name, _about(node))}{closing}")
        lines.append("  end")
    lines.append(f"  start((start)) --> {ids[bundle.entry, flows[0].entry]}")
    for flow in flows:
        for name in flow.nodes:
            for arrow, text, target in _arrows(bundle, flow, name):
                if target in ids:
                    label = f"|{_label(text)}|" if text else ""
                    lines.append(f"  {ids[flow.ref, name]} {arrow}{label} {ids[target]}")
    return "\n".join(lines)


def _about(node: model.Node) -> str:
    if isinstance(node.config, model.ToolCall):
        return node.config.tool
    return node.model.name if node.model else node.type


def _arrows(
    bundle: model.Bundle, flow: model.Flow, name: str
) -> Iterator[tuple[str, str, tuple[str, str]]]:
    node = flow.nodes[name]
    match node.config:
        case model.Router(branches=branches):
            for branch in branches:
                yield "-->", str(branch.when or "otherwise"), (flow.ref, branch.goto)
        case model.Map(over=over, do=do) | model.Loop(over=over, do=do):
            yield "-.->", f"each of {over.text}", (flow.ref, do)
        case model.Parallel(branches=by_name):
            for branch_name, child in by_name.items():
                yield "-.->", branch_name, (flow.ref, child)
        case model.Subflow(flow=ref):
            yield "-.->", "", (ref, bundle.flows[ref].entry)
    if name in flow.successors and (node.skip or not node.targets):
        yield "-->", "on error" if node.targets else "", (flow.ref, flow.successors[name])


def _label(*lines: str) -> str:
    """Whatever Mermaid or HTML could act on is written as a character's number."""
    escaped = (re.sub(r"[^\w .,@/-]", lambda found: f"#{ord(found[0])};", line) for line in lines)
    return '"' + "<br>".join(escaped) + '"'
