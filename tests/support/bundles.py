"""Writing small bundles."""

import json
from itertools import pairwise
from pathlib import Path


def node(kind, inputs=None, /, on_error=None, output_schema=None, **config):
    """*inputs* maps each binding's name to its path, or to the whole binding."""
    bindings = {k: {"from": v} if isinstance(v, str) else v for k, v in (inputs or {}).items()}
    written = {"on_error": on_error, "output_schema": output_schema}
    return {"type": kind, "inputs": bindings, "config": config} | {
        key: value for key, value in written.items() if value
    }


def call(tool, on_error=None, **inputs):
    """A tool_call node that passes each of its bindings as the argument of the same name."""
    args = {name: f"{{{{ {name} }}}}" for name in inputs}
    return node("tool_call", inputs, on_error, tool=f"{tool}@v1", args=args)


def each(do, over="$.inputs.items", variable="item", kind="map", **config):
    return node(kind, over=over, do=do, **{"as": variable}, **config)


def flow(nodes, steps=None, outputs=None):
    """A flow that takes *steps* (default: the first node) and returns the last one's output."""
    steps = steps or [next(iter(nodes))]
    outputs = outputs or {"result": f"$.{steps[-1]}.output"}
    return {
        "entry": steps[0],
        "nodes": nodes,
        "edges": [{"from": start, "to": end} for start, end in pairwise(steps)],
        "outputs": {name: {"from": path} for name, path in outputs.items()},
    }


def write_bundle(nodes, steps=None, outputs=None, *, subflows=None, files=None, path="test.agent"):
    """Write a bundle whose entry flow is `flow(nodes, steps, outputs)`, and return its path.

    A node of the subflow `inner` is stored as `inner.NAME@v1`. The manifest requires every tool.
    """
    contents, tools = {}, set()
    for name, spec in {"main": flow(nodes, steps, outputs), **(subflows or {})}.items():
        prefix = "" if name == "main" else f"{name}."
        refs = {local: f"{prefix}{local}@v1" for local in spec["nodes"]}
        contents[f"flows/{name}/v1/flow.json"] = {**spec, "nodes": refs}
        for local, definition in spec["nodes"].items():
            contents[f"nodes/{prefix}{local}/v1/node.json"] = definition
            config = definition.get("config", {})
            tools.update(config.get("tools", []), [config["tool"]] if "tool" in config else [])
    manifest = {"name": "test", "entry": "main@v1", "tools_required": sorted(tools)}
    for name, content in {"manifest.json": manifest, **contents, **(files or {})}.items():
        file = Path(path, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return Path(path).resolve()
