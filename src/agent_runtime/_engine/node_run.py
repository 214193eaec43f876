"""One execution of a node: its bindings, reuse, `on_error` and events.

Each `node_start` is followed by exactly one `node_done`, `node_paused` or `node_error`,
cancellation included. An output is stored, and checkpointed, before `node_done` tells anyone.
"""

import time
from typing import Any

import anyio.lowlevel

from .._bundle import model
from .._commuter import Commuter
from .._failure import Failure, nearest
from .._values import Object
from .journal import place_name
from .run import Span
from .scope import FlowScope, load_files

# Nodes within nodes: room for 32 subflows with containers between them.
MAX_NESTING = 128
# Concurrent recursion spreads before it deepens, so depth alone would stop it too late.
MAX_OPEN_RECURSIONS = 2000
# Nodes that never await yield to the loop this often, so that they can be cancelled.
_SECONDS_PER_TURN = 0.002


class NodeRun(Span):
    def __init__(self, parent: Span, scope: FlowScope, name: str) -> None:
        if name not in scope.flow.nodes:
            hint = nearest(name, scope.flow.nodes)
            raise Failure(f"node {name!r} not found in flow {scope.flow.ref!r}.{hint}")
        super().__init__(parent.run, parent, name)
        self.scope = scope
        self.name = name
        self.definition = scope.flow.nodes[name]
        #: The references of the nodes around this one. A step of the entry flow has none.
        self.lineage: tuple[str, ...] = (
            (*parent.lineage, parent.definition.ref) if isinstance(parent, NodeRun) else ()
        )
        #: A router's target.
        self.goto = ""
        self.attempt = 1
        self.commuter: Commuter | None = None
        #: The calls since the last tool that succeeded. If the node fails, they may be why.
        self.doubtful_calls: list[str] = []
        self._parent = parent
        self._slot: int | str | None = None

    @property
    def place(self) -> str:
        """Where in the run this attempt is, as in "triage/12/refund#2" for a second attempt."""
        own = place_name(self.name) + (f"#{self.attempt}" if self.attempt > 1 else "")
        if not isinstance(self._parent, NodeRun):
            return own
        slot = place_name(self._slot) if isinstance(self._slot, str) else self._slot
        return (
            f"{self._parent.place}/{own}" if slot is None else f"{self._parent.place}/{slot}/{own}"
        )

    async def execute(self, **labels: Any) -> Object:
        """Run the node and store its output."""
        node, pool = self.definition, self.run.pool
        self._slot = labels.get("item_index") or labels.get("branch_name")
        fingerprint = await self._fingerprint() if pool else ""
        marks: Object = {"fp": fingerprint} if fingerprint else {}
        inputs = self.scope.preview(node.bindings)
        self.emit("node_start", type=node.type, inputs=inputs, **labels, **marks)
        recursive = node.ref in self.lineage
        self.run.open_recursions += recursive
        try:
            if pool and fingerprint and (found := pool.find(fingerprint, node)):
                output, self.goto = found
                marks["reused"] = True
            else:
                output = await self._apply_policy(marks)
                if pool and fingerprint and "error" not in marks:
                    pool.bank(fingerprint, output, self.goto)
            self.scope.outputs[self.name] = output
            if not self.lineage:
                state = self.run.state
                state.frontier, state.active_node = self.visit(state.visited), None
                await self.run.save()
                self.run.journal.clear()
        except BaseException as error:
            self.fail("node_error", error, type=node.type, **marks)
            if isinstance(error, Failure):
                error.within(f"node {self.name!r}")
                if self.doubtful_calls:
                    self.run.journal.node_failed(self.place, self.doubtful_calls)
            raise
        finally:
            self.run.open_recursions -= recursive
        self.finish("node_done", type=node.type, output=output, **marks)
        if time.monotonic() > self.run.last_yield + _SECONDS_PER_TURN:
            await self._let_others_run()
        return output

    async def _let_others_run(self) -> None:
        if self.commuter and self.commuter.is_away:
            await self.commuter.check_in()
        else:
            await anyio.lowlevel.checkpoint()
        self.run.last_yield = time.monotonic()

    def visit(self, visited: set[str]) -> list[str]:
        """Add this node to *visited*. List the node that runs next, unless the flow ends here."""
        visited.add(self.name)
        name = self.goto or self.scope.flow.successors.get(self.name)
        return [] if name is None or name in visited else [name]

    async def bind(self) -> Object:
        """Return the value of each of the node's bindings."""
        values: Object = {}
        for name, binding in self.definition.bindings.items():
            try:
                value = self._resolve(binding)
                if binding.type in ("file_path", "file_path_array"):
                    self.run.has_files = True
                    value = await load_files(binding, value)
            except Failure as failure:
                failure.within(f"input {name!r}")
                raise
            values[name] = value
        return values

    def _resolve(self, binding: model.Binding) -> Any:
        try:
            return self.scope.resolve(binding.path)
        except Failure:
            if not binding.optional:
                raise
            return None

    async def _apply_policy(self, marks: Object) -> Object:
        node = self.definition
        if not self.lineage and (begun := self.run.state.active_node):
            self.attempt = begun.attempt
        if node.policy_error:
            raise Failure(node.policy_error)
        while True:
            try:
                self._check_limits()
                if isinstance(node.config, model.Broken):
                    raise Failure(node.config.reason)
                return await self.run.handlers[node.type](self, node.config)
            except Failure as failure:
                attempt = self.attempt
                if failure.fatal or not (node.skip or attempt <= node.retries):
                    raise
                state = {"error": str(failure), "attempt": attempt, "max_retries": node.retries}
            if self.run.journal.is_kept:
                self.run.journal.failure_handled(self.place)
            if node.skip:
                self.emit("node_skip", error=state["error"])
                marks.update(state)
                return {}
            self.emit("node_retry", **state)
            self.run.state.active_node = None  # A tool loop starts afresh.
            self.attempt += 1
            await self._let_others_run()

    def _check_limits(self) -> None:
        if len(self.lineage) >= MAX_NESTING:
            raise self.run.over_limit(f"nodes are nested beyond the depth limit of {MAX_NESTING}")
        if self.run.open_recursions > MAX_OPEN_RECURSIONS:
            raise Failure(
                f"more than {MAX_OPEN_RECURSIONS} nodes are running inside themselves. End the "
                "recursion, or lower its concurrency or depth",
                fatal=True,
            )

    async def _fingerprint(self) -> str:
        if self.run.pool is None or self.definition.type not in ("prompt", "router"):
            return ""
        try:
            return await self.run.pool.fingerprint(
                self.run.bundle, self.definition, await self.bind()
            )
        except Failure:
            return ""  # The node runs, and meets the same failure under its `on_error`.
