"""The entry flow: the checks before it, partial runs and checkpoints."""

import contextlib

from msgspec import to_builtins

from tracebus.concurrency import run_in_thread
from tracebus.recorder import active_interceptor

from .._bundle.checks import steps_from
from .._bundle.model import Bundle, Flow, is_hosted
from .._failure import Failure, nearest
from .._files import read_file_value
from .._job import Job
from .._providers import require_access
from .._types import RunError, RunPaused
from .._values import Object, export, parse_json
from .calls import run_tool_call
from .checkpoint import Checkpoint, read_checkpoint
from .containers import run_loop, run_map, run_parallel, run_subflow
from .journal import Journal
from .node_run import NodeRun
from .prompt import run_prompt
from .router import run_router
from .run import Emit, FlowRun, Handler, Perform, Span, Tools, Waiting
from .scope import FlowScope

_HANDLERS: dict[str, Handler] = {
    "tool_call": run_tool_call,
    "prompt": run_prompt,
    "router": run_router,
    "map": run_map,
    "loop": run_loop,
    "parallel": run_parallel,
    "subflow": run_subflow,
}
_PARSED_TYPES = ("object", "array", "number", "integer", "boolean")
# A deep recursion repeats its chain of nodes; the ends say where it began and what stopped it.
_MAX_CHAIN_LINKS = 24


async def prepare(bundle: Bundle, job: Job, tools: Tools, journal: Journal) -> Checkpoint:
    """Return the state that the run starts in, or raise `RuntimeError`. Nothing has any effect."""
    flow = bundle.flows[bundle.entry]
    inputs = job.inputs.copy()
    for name, value in job.inputs.items():
        if isinstance(value, str) and flow.input_types.get(name) in _PARSED_TYPES:
            with contextlib.suppress(ValueError):
                inputs[name] = parse_json(value)
    for name, path in job.files.items():
        try:
            inputs[name] = await run_in_thread(read_file_value, path)
        except Failure as error:
            raise RuntimeError(f"input {name!r}: {error}") from None

    _require_tools(bundle, tools)
    for role, node in (("start", job.start_at), ("stop", job.stop_after)):
        if node and node not in flow.nodes:
            hint = nearest(node, flow.nodes)
            raise RuntimeError(f"{role} node {node!r} not found in flow {flow.ref!r}.{hint}")
    refuse_stop_within(flow, job)
    interceptor = active_interceptor()
    if interceptor is None or interceptor.lets_calls_run:
        require_access(bundle.models, job.env)

    outputs, first = dict(job.seed_outputs or {}), job.start_at or flow.entry
    fresh = Checkpoint(job.run_id, bundle.version, flow.ref, inputs, outputs, frontier=[first])

    def read_state() -> Checkpoint:
        journal.lock()
        state = read_checkpoint(job.resume) if job.resume else fresh
        journal.load(bundle, state)
        return state

    return await run_in_thread(read_state, shield=True) if job.checkpoint or job.resume else fresh


def refuse_stop_within(flow: Flow, job: Job) -> None:
    """The run would never come to such a node as a step, and so would not stop."""
    if not job.stop_after or job.stop_after in steps_from(flow, job.start_at or flow.entry):
        return
    for step in steps_from(flow, job.start_at or flow.entry):
        if job.stop_after in flow.names_within(step):
            raise RuntimeError(
                f"stop node {job.stop_after!r} runs inside the {flow.nodes[step].type} node "
                f"{step!r}, and a run can stop only after a step of the flow. Stop after {step!r}."
            )


def _require_tools(bundle: Bundle, tools: Tools) -> None:
    missing = [r for r in bundle.tools_required if not is_hosted(r) and r not in tools.refs]
    if missing:
        raise RuntimeError(
            f"{len(missing)} required tool(s) not registered:"
            + "".join(f"\n  - {ref}" for ref in missing)
            + "\nhint: register each with @rt.tool(name, version), or on the command line with "
            f"--tool. Registered now: {', '.join(sorted(tools.refs)) or 'none'}."
        )


async def execute(
    bundle: Bundle,
    job: Job,
    tools: Tools,
    state: Checkpoint,
    journal: Journal,
    emit: Emit,
    perform: Perform,
    *,
    can_leave_loop: bool = False,
) -> Object:
    """Run the flow from *state* and return its result, or raise `RunError` or `RunPaused`."""
    run = FlowRun(bundle, job, tools, state, _HANDLERS, emit, perform, journal, can_leave_loop)
    span = Span(run)
    about = {"bundle": bundle.name, "flow": bundle.entry}
    span.emit("flow_start", **about, inputs=state.inputs)
    try:
        result: Object = export(await _take_steps(run, span))
    except Waiting as waiting:
        span.finish("flow_paused", **about, output={"questions": to_builtins(waiting.questions)})
        raise RunPaused(waiting.questions, state.run_id) from None
    except Failure as failure:
        error = RunError(_abridge(str(failure)), state.run_id)
        span.fail("flow_error", error, **about)
        raise error from failure.__cause__
    except BaseException as interruption:
        span.fail("flow_error", interruption, **about)
        raise
    finally:
        await run.models.aclose()
    span.finish("flow_done", **about)
    return result


async def _take_steps(run: FlowRun, span: Span) -> Object:
    state, bundle = run.state, run.bundle
    if (state.bundle_version, state.flow_ref) != (bundle.version, bundle.entry):
        raise Failure(
            f"cannot resume: the checkpoint is of bundle_version {state.bundle_version!r} and "
            f"flow_ref {state.flow_ref!r}, but the bundle has {bundle.version!r} and "
            f"{bundle.entry!r}. Restore that bundle, or start a new run."
        )
    scope = FlowScope(bundle.flows[bundle.entry], state.inputs, state.node_outputs)
    if run.journal.is_kept:
        run.journal.begin()
    for call, name in run.journal.interrupted.items():
        span.emit("call_interrupted", call=call, text=name)
    await run.save()  # A checkpoint that cannot be written shows before any step has run.
    # A run that is resumed may have reached its stop already.
    while run.job.stop_after not in state.visited:
        if not state.frontier:
            return scope.result()
        await NodeRun(span, scope, state.frontier[0]).execute()  # Which moves the frontier on.
    return state.node_outputs


def _abridge(message: str) -> str:
    links = message.split(": node '")
    if len(links) > _MAX_CHAIN_LINKS:
        links[4:-4] = []
        links[3] += ": ..."
    return ": node '".join(links)
