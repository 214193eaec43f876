"""The rules that span a bundle's files."""

import graphlib
from collections.abc import Collection, Iterator

from .._failure import nearest
from . import model
from .fields import Findings, shown
from .model import ValuePath
from .schemas import schema_warnings


def check_bundle(bundle: model.Bundle, findings: Findings) -> None:
    """Add to *findings*."""
    if "manifest.json" not in bundle.unread:
        findings.errors += _manifest_errors(bundle)
    for flow in bundle.flows.values():
        findings.errors += _flow_errors(flow, bundle)
        findings.warnings += _flow_warnings(flow)
        findings.warnings += _unreached(flow)
        findings.warnings += schema_warnings(flow, bundle)
        lost_targets = list(_lost_targets(flow))
        findings.warnings += lost_targets
        findings.mistakes += lost_targets
    findings.errors = list(dict.fromkeys(findings.errors))
    findings.warnings = list(dict.fromkeys(findings.warnings))


def _manifest_errors(bundle: model.Bundle) -> Iterator[str]:
    yield from _reference("manifest.json: entry", "flow", bundle.entry, bundle)
    for index, tool in enumerate(bundle.tools_required):
        provider, _, name = tool.partition(":")
        if not (model.is_reference(tool) or (provider and name)):
            yield (
                f"manifest.json: tools_required[{index}]: {tool!r} must be written as "
                "name@version or provider:name."
            )


def _flow_errors(flow: model.Flow, bundle: model.Bundle) -> Iterator[str]:
    for name, ref in flow.refs.items():
        yield from _reference(f"{flow.file}: nodes.{name}", "node", ref, bundle)
    yield from _local_name(f"{flow.file}: entry", flow.entry, flow)
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for index, (start, end) in enumerate(flow.edges):
        yield from _local_name(f"{flow.file}: edges[{index}].from", start, flow)
        yield from _local_name(f"{flow.file}: edges[{index}].to", end, flow)
        sorter.add(end, start)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        yield f"{flow.file}: edges: they form a cycle, {cycle}. To repeat, use a loop node."
    for name, paths in flow.outputs.items():
        for path in paths:
            if problem := _root_problem(path, flow.refs):
                yield f"{flow.file}: outputs.{name}: {problem}"
    for name, node in flow.nodes.items():
        yield from _node_errors(f"(node {name!r} of flow {flow.ref!r})", node, bundle)


def _node_errors(listed_as: str, node: model.Node, bundle: model.Bundle) -> Iterator[str]:
    # These rules hold even for a node whose other settings are broken.
    config = node.raw_config
    if node.type == "subflow":
        where = f"{node.file}: config.flow {listed_as}"
        if isinstance(config.get("flow"), str):
            yield from _reference(where, "flow", config["flow"], bundle)
        else:
            yield f"{where}: must be a string, name@version, not {shown(config.get('flow'))}."
    key = {"tool_call": "tool", "prompt": "tools"}.get(node.type)
    if key is None or "manifest.json" in bundle.unread:
        return
    tools = [config.get(key)] if key == "tool" else config.get(key)
    required = bundle.tools_required
    for tool in tools if isinstance(tools, list) else []:
        if tool and isinstance(tool, str) and tool not in required:
            yield (
                f"{node.file}: config.{key} {listed_as}: {tool!r} is not in the manifest's "
                f"tools_required.{nearest(tool, required) or ' Add it there.'}"
            )


def _reference(where: str, kind: str, ref: str, bundle: model.Bundle) -> Iterator[str]:
    known = bundle.flows if kind == "flow" else bundle.nodes
    file = f"{kind}s/{ref.replace('@', '/', 1)}/{kind}.json"
    if not model.is_reference(ref):
        yield f"{where}: {ref!r} must be written as name@version.{nearest(ref, known)}"
    elif ref not in known and file not in bundle.unread:
        yield f"{where}: {kind} {ref!r} not found at {file}.{nearest(ref, known)}"


def _local_name(where: str, name: str, flow: model.Flow) -> Iterator[str]:
    if name not in flow.refs:
        yield f"{where}: node {name!r} not found in flow {flow.ref!r}.{nearest(name, flow.refs)}"


def _root_problem(path: ValuePath, roots: Collection[str]) -> str:
    if path.root is None:
        return f"path {path.text!r} must start with '$.'."
    if path.root != "inputs" and path.root not in roots:
        hint = nearest(path.root, ["inputs", *roots])
        return f"path {path.text!r} starts with {path.root!r}, which is not found.{hint}"
    return ""


def _flow_warnings(flow: model.Flow) -> Iterator[str]:
    for index, (start, end) in enumerate(flow.edges):
        last = flow.successors[start]
        if last != end:
            yield (
                f"{flow.file}: edges[{index}]: is never followed, because a later edge leads "
                f"from {start!r} to {last!r}. To run both, use a parallel node."
            )
    configs = [node.config for node in flow.nodes.values()]
    variables = {c.variable for c in configs if isinstance(c, model.Map | model.Loop)}
    roots = variables | flow.refs.keys()
    for name, paths in flow.outputs.items():
        for path in paths:
            if not _root_problem(path, flow.refs):
                yield from _path_warnings(f"{flow.file}: outputs.{name}", path, flow, ())
    for name, node in flow.nodes.items():
        for key, path in node.paths.items():
            if problem := _root_problem(path, roots):
                yield f"{node.file}: {key}: {problem}"
            else:
                yield from _path_warnings(f"{node.file}: {key}", path, flow, variables)
        for child in node.children:
            key = "branches" if isinstance(node.config, model.Parallel) else "do"
            yield from _local_name(f"{node.file}: config.{key}", child, flow)
        for index, target in enumerate(node.targets):
            where = f"{node.file}: config.branches[{index}].goto"
            if name in steps_from(flow, target):
                yield (
                    f"{where}: leads back to {target!r}. A flow ends at a node that has "
                    "already run; to repeat, use a loop node."
                )


def _path_warnings(
    where: str, path: ValuePath, flow: model.Flow, variables: Collection[str]
) -> Iterator[str]:
    if path.root == "inputs":
        declared = flow.input_types
        if not path.keys:
            yield f"{where}: path {path.text!r} must name an input: '$.inputs.NAME'."
        elif declared and path.keys[0] not in declared:
            hint = nearest(path.keys[0], declared)
            yield f"{where}: flow {flow.ref!r} declares no input {path.keys[0]!r}.{hint}"
    elif path.root not in variables and path.keys[:1] != ("output",):
        yield f"{where}: path {path.text!r} must start with '$.{path.root}.output'."


def _lost_targets(flow: model.Flow) -> Iterator[str]:
    for node in flow.nodes.values():
        for index, target in enumerate(node.targets):
            yield from _local_name(f"{node.file}: config.branches[{index}].goto", target, flow)


def _unreached(flow: model.Flow) -> Iterator[str]:
    steps = steps_from(flow, flow.entry)
    reached = {name for step in steps for name in flow.names_within(step)}
    # Where settings cannot be read, neither can the nodes that they lead to.
    if all(n in flow.nodes and not isinstance(flow.nodes[n].config, model.Broken) for n in reached):
        for name in (name for name in flow.nodes if name not in reached):
            yield (
                f"{flow.file}: nodes.{name}: nothing leads to it, so it never runs and its output "
                "reads as null. Add an edge to it, or remove it."
            )


def steps_from(flow: model.Flow, start: str) -> list[str]:
    """The nodes that can be steps of *flow* from *start* on, without those that they run."""
    found = [start]
    for name in found:
        edge = [flow.successors[name]] if name in flow.successors else []
        targets = flow.nodes[name].targets if name in flow.nodes else []
        found += {*(targets or edge)}.difference(found)
    return found
