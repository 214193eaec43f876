"""The nodes that run other nodes: map, loop, parallel and subflow.

An item or a branch that waits for an answer holds up no other. Its container waits at its end.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from .._bundle.model import Loop, Map, Parallel, Subflow, ToolCall
from .._commuter import Commuter
from .._concurrency import Tasks, task_group
from .._failure import Failure, within
from .._types import Question
from .._values import Object, kind_of
from .journal_file import Failed
from .node_run import NodeRun
from .run import Waiting
from .scope import FlowScope

MAX_SUBFLOW_DEPTH = 32


async def run_map(node: NodeRun, config: Map) -> Object:
    items = _items_of(node, config)
    count, concurrent = len(items), config.concurrency > 1
    node.emit("map_start", item_count=count)
    outputs: list[Object | None] = [None] * count
    remaining = enumerate(items, 1)
    questions: dict[int, list[Question]] = {}
    commuter = None if concurrent or count < 2 else _commuter_for(node, config.do)

    async def work() -> None:
        for index, item in remaining:
            scope = node.scope.private() if concurrent else node.scope
            try:
                outputs[index - 1] = await _run_item(node, config, scope, index, item, commuter)
            except Waiting as waiting:
                questions[index] = waiting.questions
                if not concurrent and _builds_on_earlier_items(node, config.do):
                    return
            else:
                node.emit("map_item_done", item_index=index, item_count=count)

    if concurrent:
        async with _side_by_side(node) as group:
            for _ in range(int(min(config.concurrency, count))):
                group.start_soon(work)
    else:
        await (commuter.run(work()) if commuter else work())
    _wait_for(questions)
    return {"items": outputs}


def _commuter_for(node: NodeRun, body_name: str) -> Commuter | None:
    """If the body needs the loop for nothing, the items can stay on their tool's thread."""
    run, body = node.run, node.scope.flow.nodes.get(body_name)
    if not (run.can_leave_loop and body and isinstance(body.config, ToolCall)):
        return None
    signature = run.bundle.signatures.get(body.config.tool)
    reads_files = any(binding.type.startswith("file_path") for binding in body.bindings.values())
    if reads_files or (signature and signature.timeout_seconds):
        return None
    return run.tools.commuter_for(body.config.tool)


def _builds_on_earlier_items(node: NodeRun, body_name: str) -> bool:
    """Items that run in turn share their outputs, so the body can read the last item's."""
    flow = node.scope.flow
    names = [name for name in flow.names_within(body_name) if name in flow.nodes]
    return any(path.root in names for name in names for path in flow.nodes[name].paths.values())


def _wait_for(questions: dict[int, list[Question]]) -> None:
    if questions:
        raise Waiting([question for index in sorted(questions) for question in questions[index]])


@asynccontextmanager
async def _side_by_side(node: NodeRun) -> AsyncIterator[Tasks]:
    """Which task fails first, and what that cancels, is chance, so the journal keeps it."""
    journal = node.run.journal
    if journal.is_kept:
        node.doubtful_calls[:] = [node.place]
        if isinstance(earlier := journal.recall(node.place), Failed):
            raise Failure(earlier.error)
    try:
        async with task_group() as group:
            yield group
    except Failure as failure:
        if journal.is_kept and not failure.fatal:
            journal.write(Failed(node.place, "", str(failure)))
        raise


def _items_of(node: NodeRun, config: Map | Loop) -> list[Any]:
    with within("over"):
        items = node.scope.resolve(config.over)
        if not isinstance(items, list):
            raise Failure(f"{config.over.text!r} must be an array, not {kind_of(items)}")
    return items


async def _run_item(
    node: NodeRun,
    config: Map | Loop,
    scope: FlowScope,
    index: int,
    item: Any,
    commuter: Commuter | None = None,
) -> Object:
    try:
        scope = replace(scope, variables={**scope.variables, config.variable: item})
        body = NodeRun(node, scope, config.do)
        body.commuter = commuter
        return await body.execute(item_index=index)
    except Failure as failure:
        failure.within(f"item {index}")
        raise


async def run_loop(node: NodeRun, config: Loop) -> Object:
    queue = _items_of(node, config).copy()
    node.emit("loop_start", item_count=len(queue))
    limit, first_length = config.max_iterations, len(queue)
    outputs = []
    questions: dict[int, list[Question]] = {}
    for index, item in enumerate(queue, 1):
        if index > limit or first_length > limit:
            raise Failure(f"the queue has {len(queue)} items, more than max_iterations ({limit})")
        try:
            output = await _run_item(node, config, node.scope, index, item)
        except Waiting as waiting:
            questions[index] = waiting.questions
            if _builds_on_earlier_items(node, config.do):
                break
            continue
        outputs.append(output)
        node.emit("loop_item_done", item_index=index, item_count=len(queue))
        more = output.get(config.append_from) if config.append_from else None
        # What a waiting item will add comes first, so later additions have no place yet.
        if more and isinstance(more, list) and not questions:
            queue += more
            node.emit("loop_queue_extended", item_count=len(queue))
    _wait_for(questions)
    return {config.accumulate: outputs}


async def run_parallel(node: NodeRun, config: Parallel) -> Object:
    node.emit("parallel_start", item_count=len(config.branches))
    outputs: Object = dict.fromkeys(config.branches)
    remaining = enumerate(config.branches.items())
    questions: dict[int, list[Question]] = {}

    async def run_next_branch() -> None:
        index, (branch, name) = next(remaining)  # Trio starts tasks in a random order.
        with within(f"branch {branch!r}"):
            child = NodeRun(node, node.scope.private(), name)
            try:
                outputs[branch] = await child.execute(branch_name=branch)
            except Waiting as waiting:
                questions[index] = waiting.questions
                return
        node.emit("parallel_branch_done", branch_name=branch)

    async with _side_by_side(node) as group:
        for _ in config.branches:
            group.start_soon(run_next_branch)
    _wait_for(questions)
    return outputs


async def run_subflow(node: NodeRun, config: Subflow) -> Object:
    depth = node.scope.subflow_depth + 1
    if depth > MAX_SUBFLOW_DEPTH:
        raise node.run.over_limit(
            f"subflows are nested beyond the depth limit of {MAX_SUBFLOW_DEPTH}"
        )
    flow = node.run.bundle.flows[config.flow]
    scope = FlowScope(flow, await node.bind(), subflow_depth=depth)
    node.emit("subflow_start", flow=flow.ref)
    visited: set[str] = set()
    frontier = [flow.entry]
    with within(f"subflow {flow.ref!r}"):
        while frontier:
            child = NodeRun(node, scope, frontier[0])
            await child.execute()
            frontier = child.visit(visited)
        outputs = scope.result()
    node.finish("subflow_done", flow=flow.ref)
    return outputs
