"""A recorded ECP scenario as a manifest for the official evaluator."""

import re
from typing import Any

from tracebus.events import MASK
from tracebus.store import Run, RunFolderError, Step, ecp_steps

# What the recorder leaves in place of a value, and the address in an object's default text.
_NOT_THE_VALUE = re.compile(rf"{re.escape(MASK)}|<cut: [a-z ]+>|(?<= at )0x[0-9a-f]+(?=>)")


def ecp_manifest(run: Run, target: str | None) -> str:
    """YAML whose graders expect each recorded answer and tool call again.

    *target* is the agent's command or URL; by default, the one that was recorded. A scenario ends
    before a step that failed. Raises :class:`RunFolderError` if that leaves nothing.
    """
    import yaml

    requests = [s for s in run.steps() if s.source == "ecp" and s.name.startswith("agent/")]
    requests.sort(key=lambda request: request.step_id)
    if not ecp_steps(requests):
        raise RunFolderError(
            f"{run.id} is not an ECP scenario: it has no agent/step request. Record one with "
            "`TRACEBUS_DIR=traces ecp run -m MANIFEST`, or serve the agent with trace_dir=."
        )
    scenarios, omissions = _scenarios(requests)
    if not scenarios:
        raise RunFolderError(f"{run.id} has no step that a manifest could pass. {omissions[0]}")

    openings = [s for s in requests if s.name == "agent/initialize" and s.status == "success"]
    target = target or next((opening.metadata.get("target") for opening in openings), None)
    if not target or _NOT_THE_VALUE.search(target):
        raise RunFolderError(
            f"{run.id} does not say how to reach its agent. Give the command or URL, as in "
            '--target "python agent.py".'
        )
    manifest = {
        "manifest_version": "v1",
        "name": next((opening.output["name"] for opening in openings), None) or run.id,
        "target": target,
        "scenarios": [
            {"name": f"{run.id} ({number})" if len(scenarios) > 1 else run.id, "steps": steps}
            for number, steps in enumerate(scenarios, 1)
        ],
    }
    comments = "".join(f"# {omission}\n" for omission in omissions)
    # ASCII, so that it means the same in whichever encoding a shell saves it.
    return comments + yaml.safe_dump(manifest, sort_keys=False, width=100)


def _scenarios(requests: list[Step]) -> tuple[list[list[dict[str, Any]]], list[str]]:
    """A manifest cannot send a reset, but each of its scenarios starts afresh."""
    scenarios: list[list[dict[str, Any]]] = [[]]
    omissions, ended = [], False
    for request in requests:
        if request.error and request.error.type == "Refusal":  # It never reached the agent.
            continue
        if request.name != "agent/step":
            scenarios.append([])
            ended = False
        elif not ended and (obstacle := _obstacle(request)):
            omissions.append(f"Step {request.step_id} and the rest of its scenario {obstacle}")
            ended = True
        elif not ended:
            step = {"input": request.input["input"], "graders": _graders(request.output)}
            scenarios[-1].append(step)
    return [steps for steps in scenarios if steps], omissions


def _obstacle(request: Step) -> str | None:
    if request.status != "success":
        return "are left out, as it did not succeed. Mend the agent and record it again."
    if MASK in request.input["input"]:
        return (
            "are left out, as its input was masked. Record it again with no secret in the input, "
            "or serve inside tracebus.session(masking=False)."
        )
    return None


def _graders(result: dict[str, Any]) -> list[dict[str, Any]]:
    graders = []
    # The evaluator fails every check of an empty text.
    field = "public_output" if result.get("public_output") else "evaluation_context"
    if text := result.get(field):
        graders.append({"type": "text_match", "field": field, **_condition(text)})
    for call in result.get("tool_calls") or ():
        grader = {"type": "tool_usage", "tool_name": call["name"]}
        if not _is_faithful(call["name"]):
            del grader["tool_name"]
        arguments = call.get("arguments")
        pairs = arguments.items() if isinstance(arguments, dict) else ()
        if known := {name: value for name, value in pairs if _is_faithful([name, value])}:
            grader["arguments"] = known
        if grader not in graders:
            graders.append(grader)
    return graders


def _condition(text: str) -> dict[str, str]:
    pieces = _NOT_THE_VALUE.split(text)
    if len(pieces) == 1:
        return {"condition": "equals", "value": text}
    return {"condition": "regex", "pattern": rf"(?s)\A{'.*'.join(map(re.escape, pieces))}\Z"}


def _is_faithful(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_faithful, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_faithful, value))
    return not (isinstance(value, str) and _NOT_THE_VALUE.search(value))
