"""Placing an executable's events in a tree, for the recording.

Our executable's events name their span and its parent. The Go binary's name only a node, so
their place is worked out from the order of events and the shape of the bundle. Where several
nodes of one name can be running at once, nothing tells them apart: all that happens there is
attached to the concurrent node, and no start is paired with an end unless it must be its own.
"""

import collections
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from .._bundle import model
from .._values import Object, admit, compact_json

# `tool_start` is written before the call is sent. This wait is for an engine that writes none.
_SECONDS_FOR_TOOL_START = 2.0
_OPENER_OF = {"node_done": "node_start", "node_error": "node_start", "llm_response": "llm_request"}


@dataclass(slots=True)
class _Overlap:
    """The starts of one kind and name that overlap, and how many of them are still open."""

    starts: list[Object] = field(default_factory=list)
    open: int = 0


@dataclass(slots=True, eq=False)
class _Frame:
    """The flow, or a node that is known to be open, with the open nodes inside it."""

    id: str
    parent: "_Frame | None"
    name: str
    flow: str  # The flow that lists its children.
    children: "list[_Frame]" = field(default_factory=list)
    running: bool = True
    request_id: str = ""
    #: For a parallel node whose branches can be told apart: the branch of each name inside it.
    branch_of: dict[str, str] | None = None
    #: For a concurrent node whose contents cannot be told apart: by opening event and name.
    overlaps: dict[tuple[str, str], _Overlap] | None = None
    unpaired: list[Object] = field(default_factory=list)

    def lineage(self) -> "list[_Frame]":
        return [self, *(self.parent.lineage() if self.parent else [])]


@dataclass(slots=True)
class _ToolStart:
    details: Object
    frame: _Frame | None


class Spans:
    def __init__(self, bundle: model.Bundle | None, record: Callable[[Object], None]) -> None:
        self._bundle = bundle
        self._record = record
        self._ids = (f"inferred-{number}" for number in itertools.count())
        self._root = _Frame(next(self._ids), None, "", bundle.entry if bundle else "")
        self._tool_starts: dict[str, list[_ToolStart]] = collections.defaultdict(list)
        self._expected: dict[str, anyio.Event] = {}

    def add(self, event: Object) -> None:
        kind = event["event"]
        if kind == "tool_start":
            if not event.get("reused"):  # No call follows one that the journal has.
                self._note_tool_start(event)
        elif kind in ("tool_done", "tool_error", "tool_paused"):
            return  # Tool steps are recorded where the tool is called.
        elif "span_id" in event:
            self._record(event)
        elif kind.startswith("flow_"):
            self._record({**event, "span_id": self._root.id})
        else:
            frame = self._locate(event.get("node", ""))
            if frame.overlaps is None or not self._add_overlapping(frame, event):
                self._add_certain(frame, event)

    def close(self) -> None:
        """Record what had only started when the process ended."""
        self._leave(self._root, "")

    async def claim_tool_start(self, ref: str, args: Object, span_id: str) -> Object:
        """Return the parent and the details of the `tool_start` that announced a call."""
        key = span_id or _call_key(ref, args)
        if not self._waiting(key):
            with anyio.move_on_after(_SECONDS_FOR_TOOL_START):
                while not self._waiting(key):
                    await self._expected.setdefault(key, anyio.Event()).wait()
        candidates = self._waiting(key)
        if not candidates:
            return {}
        claimed = candidates.pop(0)
        if not candidates:
            del self._tool_starts[key]
        elif any(other.frame is not claimed.frame for other in candidates):
            # Equal calls from different places: any of them may be this one.
            lineages = [start.frame.lineage() for start in (claimed, *candidates) if start.frame]
            common = next(f for f in lineages[0] if all(f in other for other in lineages))
            for start in (claimed, *candidates):
                start.frame = common
                start.details.pop("node", None)
        return claimed.details | ({"parent_id": claimed.frame.id} if claimed.frame else {})

    def _waiting(self, key: str) -> list[_ToolStart]:
        starts = self._tool_starts[key]
        starts[:] = [start for start in starts if not start.frame or start.frame.running]
        return starts

    def _note_tool_start(self, event: Object) -> None:
        details = {key: event[key] for key in event.keys() & {"parent_id", "node", "attempt"}}
        key = event.get("span_id") or _call_key(event.get("tool", ""), event.get("args") or {})
        frame = None if "span_id" in event else self._locate(event.get("node", ""))
        self._tool_starts[key].append(_ToolStart(details, frame))
        if expected := self._expected.pop(key, None):
            expected.set()

    def _locate(self, name: str) -> _Frame:
        """Return the innermost open frame that an event of the node *name* must be within."""
        frame = self._root
        while True:
            children = frame.children
            if frame.branch_of is not None:
                children = [c for c in children if c.name == frame.branch_of.get(name)]
            if not children:
                return frame
            frame = children[-1]

    def _add_certain(self, frame: _Frame, event: Object) -> None:
        kind = event["event"]
        if kind == "node_start":
            child = _Frame(next(self._ids), frame, event.get("node", ""), frame.flow)
            frame.children.append(child)
            self._record({**event, "span_id": child.id, "parent_id": frame.id})
        elif kind == "llm_request":
            frame.request_id = next(self._ids)
            self._record({**event, "span_id": frame.request_id, "parent_id": frame.id})
        elif kind == "llm_response":
            self._record({**event, "span_id": frame.request_id})
        else:
            if kind == "subflow_start":
                frame.flow = event.get("flow", "")
            elif kind in ("map_start", "parallel_start"):
                self._study_concurrency(frame, event)
            elif kind in ("node_done", "node_error") and frame.parent:
                self._leave(frame, event.get("error", ""))
                frame.parent.children.remove(frame)
            self._record({**event, "span_id": frame.id})

    def _leave(self, frame: _Frame, error: str) -> None:
        frame.running = False
        for child in frame.children:
            self._leave(child, error)
        for (opener, _), overlap in (frame.overlaps or {}).items():
            closer = "node_error" if opener == "node_start" else "llm_error"
            end = {"event": closer, "error": error or "it did not finish"}
            while overlap.open:
                self._record_whole(frame, overlap, end | {"cancelled": closer == "node_error"})
        if frame.unpaired:
            note = {"event": "unpaired_events", "unpaired_events": frame.unpaired}
            self._record({**note, "span_id": frame.id})

    def _study_concurrency(self, frame: _Frame, event: Object) -> None:
        flow = self._bundle.flows.get(frame.flow) if self._bundle else None
        config = flow.nodes[frame.name].config if flow and frame.name in flow.nodes else None
        if event.get("item_count", 0) < 2:
            return
        if isinstance(config, model.Map) and config.concurrency <= 1:
            return
        if isinstance(config, model.Parallel) and flow:
            branches = config.branches.values()
            pairs = [(name, top) for top in branches for name in self._names_within(flow, top)]
            if len(dict(pairs)) == len(pairs) and frame.name not in dict(pairs):
                frame.branch_of = dict(pairs)
                return
        frame.overlaps = frame.overlaps or collections.defaultdict(_Overlap)

    def _names_within(self, flow: model.Flow, top: str) -> set[str]:
        assert self._bundle
        names = set(flow.names_within(top))
        for node in [flow.nodes[name] for name in names if name in flow.nodes]:
            if isinstance(node.config, model.Subflow):
                names |= {inner for inner, _ in self._bundle.nodes_from(node.config.flow)}
        return names

    def _add_overlapping(self, frame: _Frame, event: Object) -> bool:
        """Handle an event from inside *frame*, or return False if it is the frame's own."""
        assert frame.overlaps is not None
        kind, name = event["event"], event.get("node", "")
        if kind in ("node_start", "llm_request"):
            overlap = frame.overlaps[kind, name]
            overlap.starts.append(event)
            overlap.open += 1
        elif not frame.overlaps["node_start", name].open:
            return False
        elif kind in _OPENER_OF:
            overlap = frame.overlaps[_OPENER_OF[kind], name]
            if overlap.open:
                self._record_whole(frame, overlap, event)
        elif kind == "node_retry":
            self._record({**event, "span_id": frame.id})
        elif kind in ("router_branch", "builtin_tool_used"):
            frame.unpaired.append(event)
        return True

    def _record_whole(self, frame: _Frame, overlap: _Overlap, end: Object) -> None:
        """Record a step at its end, with its input only if no other start could be its own."""
        start = overlap.starts[0]
        if len(overlap.starts) > 1:
            start = {key: start[key] for key in ("event", "node", "type", "model") if key in start}
        span = {"span_id": next(self._ids), "parent_id": frame.id}
        self._record({**start, **span})
        self._record({**end, **span, "engine_duration_ms": end.get("duration_ms", 0)})
        overlap.open -= 1
        if not overlap.open:
            frame.unpaired += overlap.starts if len(overlap.starts) > 1 else []
            overlap.starts = []


def _call_key(ref: str, args: Object) -> str:
    return f"{ref} {compact_json(admit(args))}"
