"""A prompt node: one question or a tool loop, then one repair if the answer breaks its schema."""

import dataclasses
from itertools import islice

from .._bundle.model import Prompt, Signature
from .._failure import Failure, nearest
from .._providers.exchange import Block, Message, ModelRequest, ToolOffer
from .._values import Object, compact_json, parse_object
from .calls import call_model, call_tool
from .checkpoint import ToolLoopState
from .messages import find_object, render_turn, user_turn
from .node_run import NodeRun

_SCHEMA_INSTRUCTION = (
    "Answer with one JSON object and nothing else. The object must be an instance of the JSON "
    "Schema below, not the schema itself."
)
_SCHEMA_KEYS = {
    "properties", "type", "required", "$schema", "$defs", "definitions", "additionalProperties",
    "description", "title",
}  # fmt: skip
_MAX_PROBLEMS = 5


async def run_prompt(node: NodeRun, config: Prompt) -> Object:
    values = await node.bind()
    system = config.system.render(values)
    if config.schema:
        system += f"\n\n---\n{_SCHEMA_INSTRUCTION}\n{compact_json(config.schema)}"
    if config.turns:
        messages = [await render_turn(turn, values) for turn in config.turns]
    else:
        messages = [user_turn(config.user.render(values), values)]
    request = ModelRequest(config.model, system, messages, hosted_tools=config.hosted_tools)

    answer = await (_tool_loop if config.tools else _ask_once)(node, config, request)
    if config.schema:
        return await _conforming_output(node, config, request, answer)
    output = parse_object(answer)
    return {"text": answer} if output is None else output


async def _ask_once(node: NodeRun, config: Prompt, request: ModelRequest) -> str:
    reply = await call_model(node, request)
    if reply.tool_calls:
        raise Failure(
            f"the model called {reply.tool_calls[0].tool!r}, which nothing here runs. Register it "
            "as a tool, or for a shell and files on Anthropic use anthropic:code_execution"
        )
    return reply.text


async def _tool_loop(node: NodeRun, config: Prompt, request: ModelRequest) -> str:
    offers = [_offer(node, name, ref) for name, ref in config.tools.items()]
    state, checkpoint = ToolLoopState(node.name, 0, request.messages), node.run.state
    if not node.lineage and checkpoint.active_node:
        state = checkpoint.active_node
    for iteration in range(state.iteration + 1, config.max_tool_iterations + 1):
        node.emit("agent_iteration", attempt=iteration)
        request = dataclasses.replace(request, messages=state.messages, tools=offers)
        reply = await call_model(node, request, f"/{iteration}", attempt=iteration)
        if not reply.tool_calls:
            return reply.text
        said = [Block("text", reply.text)] if reply.text else []
        asked = Message("assistant", said + reply.tool_calls, reply.native)
        results = await _answer_calls(node, config, reply.tool_calls, iteration)
        messages = [*state.messages, asked, Message("user", results)]
        state = ToolLoopState(node.name, iteration, messages, attempt=node.attempt)
        if not node.lineage:
            checkpoint.active_node = state
            await node.run.save()
    raise Failure(
        f"the model still asked for tools after max_tool_iterations ({config.max_tool_iterations})"
    )


def _offer(node: NodeRun, name: str, ref: str) -> ToolOffer:
    signature = node.run.bundle.signatures.get(ref, Signature())
    description, schema = signature.description, signature.input_schema
    if not (description and schema):
        own = node.run.tools.signature(ref)
        description, schema = description or own.description, schema or own.input_schema
    return ToolOffer(name, description, {"type": "object", "properties": {}, **schema})


async def _answer_calls(
    node: NodeRun, config: Prompt, calls: list[Block], iteration: int
) -> list[Block]:
    """In turn. A call that waits holds up the later ones, which may count on what it does."""
    return [
        await _answer_call(node, config, call, f"/{iteration}.{number}", iteration)
        for number, call in enumerate(calls, 1)
    ]


async def _answer_call(
    node: NodeRun, config: Prompt, call: Block, turn: str, iteration: int
) -> Block:
    result = Block("tool_result", call_id=call.call_id, tool=call.tool)
    try:
        if call.tool not in config.tools:
            raise Failure(f"unknown tool {call.tool!r}.{nearest(call.tool, config.tools)}")
        if not isinstance(call.args, dict):
            raise Failure("the arguments must be a JSON object")
        output = await call_tool(node, config.tools[call.tool], call.args, turn, attempt=iteration)
        result.text = compact_json(output)
    except Failure as failure:
        if failure.fatal:
            raise
        result.text, result.is_error = str(failure), True
    return result


async def _conforming_output(
    node: NodeRun, config: Prompt, request: ModelRequest, answer: str
) -> Object:
    output, problems = _read_answer(config, answer)
    if problems:
        # The same model gets one chance to mend its answer, with the question still in view.
        complaint = f"That answer cannot be used: {problems}. Send the corrected JSON object alone."
        turns = [Message("assistant", answer.strip() or "(no answer)"), Message("user", complaint)]
        repair = ModelRequest(config.model, request.system, [*request.messages, *turns])
        reply = await call_model(node, repair, "/repair", repair=True)
        output, problems = _read_answer(config, reply.text)
    if problems:
        raise Failure(f"the answer does not match output_schema, even after a repair: {problems}")
    return output


def _read_answer(config: Prompt, answer: str) -> tuple[Object, str]:
    """Return the object in *answer*, and how it departs from the schema, if it does."""
    from referencing.exceptions import Unresolvable

    found = find_object(answer)
    if found is None:
        return {}, "it holds no JSON object"
    output = _unwrap(found, config.schema)
    errors = config.validator.iter_errors(output) if config.validator else []
    try:
        problems = [f"{e.json_path}: {e.message[:300]}" for e in islice(errors, _MAX_PROBLEMS)]
    except Unresolvable as error:
        raise Failure(f"output_schema: $ref {error.ref!r} is not within the schema") from None
    except RecursionError:
        raise Failure("output_schema: a $ref leads back to itself without end") from None
    return output, "; ".join(problems)


def _unwrap(output: Object, schema: Object) -> Object:
    """Remove the wrapper from an answer that imitates the schema's own shape."""
    declared, inner = schema.get("properties"), output.get("properties")
    if not isinstance(declared, dict) or "properties" in declared:
        return output
    return inner if isinstance(inner, dict) and output.keys() <= _SCHEMA_KEYS else output
