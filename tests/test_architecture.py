"""The rules of docs/architecture.md. Imports for types, or inside functions, count too."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[1] / "src"

# A room may import these rooms, and whatever they may import.
ROOMS_BELOW = {
    "events": [],
    "concurrency": [],
    "values": ["events"],
    "models": ["events"],
    "bus": ["concurrency", "events"],
    "store": ["values", "events"],
    "analysis": ["store", "models"],
    "sinks": ["bus", "store", "models"],
    "collector": ["sinks", "store"],
    "recorder": ["sinks", "bus", "values", "models"],
    "replayer": ["recorder", "analysis", "integrations"],
    "integrations": ["recorder"],
}
FACES = {"acp", "agent_runtime", "ecp"}


class Source:
    """The modules under *root*, and what each of them imports of the others."""

    def __init__(self, root):
        self.trees = {}
        self.packages = set()
        for path in root.rglob("*.py"):
            module = ".".join(path.relative_to(root).with_suffix("").parts)
            if path.stem == "__init__":
                module = module.removesuffix(".__init__")
                self.packages.add(module)
            self.trees[module] = ast.parse(path.read_text(encoding="utf-8"))

    def imports(self):
        """Yield the importing module, the imported one, and the name taken from it, if any."""
        for module, tree in self.trees.items():
            for node in ast.walk(tree):
                for target, name in self._targets(module, node):
                    if target in self.trees and target != module:
                        yield module, target, name

    def _targets(self, module, node):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [node.module] if node.module else []
            if node.level:
                parts = module.split(".")
                base = parts[: len(parts) - node.level + (module in self.packages)] + base
            for alias in node.names:
                submodule = ".".join([*base, alias.name])
                yield (submodule, "") if submodule in self.trees else (".".join(base), alias.name)


def door_of(module):
    """The module through which others enter the room, or the face, that holds *module*."""
    parts = module.split(".")
    return ".".join(parts[:2]) if parts[0] == "tracebus" else parts[0]


def reachable(room):
    return {room}.union(*map(reachable, ROOMS_BELOW[room]))


def circle(source):
    graph = defaultdict(set)
    for module, target, _ in source.imports():
        graph[module].add(target)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def private_imports(source):
    return sorted(
        f"{module} imports {target}" + (f".{name}" if name else "")
        for module, target, name in source.imports()
        if door_of(module) != door_of(target)
        and (target != door_of(target) or name.startswith("_"))
    )


def forbidden_imports(source):
    found = set()
    for module, target, _ in source.imports():
        room, other = (door_of(each).removeprefix("tracebus.") for each in (module, target))
        if room in ROOMS_BELOW:
            allowed = other in reachable(room)
        else:
            allowed = other == room or not (room in FACES and other in FACES)
        if not allowed:
            found.add(f"{module} imports {target}")
    return sorted(found)


def shared_class_names(source):
    homes = defaultdict(list)
    for module, tree in source.trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    return {name: sorted(modules) for name, modules in homes.items() if len(modules) > 1}


RULES = [circle, private_imports, forbidden_imports, shared_class_names]


@pytest.fixture(scope="module")
def source():
    return Source(SOURCE)


@pytest.mark.parametrize("rule", RULES)
def test_the_source_keeps_the_rule(source, rule):
    assert not rule(source)


@pytest.mark.parametrize(
    ("rule", "files"),
    [
        (circle, {"ecp/a": "from . import b", "ecp/b": "if TYPE_CHECKING:\n from .a import A"}),
        (circle, {"ecp/__init__": "from .a import f", "ecp/a": "def f():\n from ecp import g"}),
        (private_imports, {"ecp/a": "from tracebus.bus import _queue", "tracebus/bus/_queue": ""}),
        (private_imports, {"ecp/a": "import tracebus.bus._queue", "tracebus/bus/_queue": ""}),
        (private_imports, {"ecp/a": "from tracebus.events import _x", "tracebus/events": ""}),
        (forbidden_imports, {"ecp/a": "import acp", "acp": ""}),
        (forbidden_imports, {"tracebus/values": "import tracebus.bus", "tracebus/bus": ""}),
        (shared_class_names, {"ecp/a": "class Step: ...", "ecp/b": "class _Step: ..."}),
    ],
)
def test_each_rule_sees_a_breach(tmp_path, rule, files):
    for name, text in files.items():
        path = tmp_path / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert [each for each in RULES if each(Source(tmp_path))] == [rule]
