"""``.agent`` bundles."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ecp._calls import CallLog
from ecp.adaptors._core import Adaptor, Turn, TurnOutcome, mapped_inputs
from ecp.adaptors._reading import calls_in, structured_text
from tracebus.recorder import is_control_flow

__all__ = ["ECPFlowAdapter"]


class ECPFlowAdapter(Adaptor):
    """Makes *bundle* an agent for ``ecp.serve`` or ``step``, called *name* or as in its manifest.

    Each step has *runtime*, an ``agent_runtime.Runtime``, run it with *run_kwargs*.
    A flow with one input gets the step's text as that. Any other takes a JSON object of inputs, or
    what *input_mapper* makes of the text. The answer is the output *output_key*, else the only
    output, else all of them as JSON. A bundle with errors is refused here.

    A flow that waits for a person gives the status ``paused``, with its questions as the answer.
    """

    def __init__(
        self,
        runtime: Any,
        bundle: str | os.PathLike[str],
        name: str | None = None,
        input_mapper: Callable[[str], Any] | None = None,
        output_key: str | None = None,
        run_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        runtime.validate(bundle)
        self.runtime = runtime
        self.bundle = folder = Path(bundle).absolute()
        manifest = _read_fields(folder / "manifest.json")
        flow = _read_fields(Path(folder, "flows", *manifest["entry"].rsplit("@", 1), "flow.json"))
        self._inputs: dict[str, Any] = flow.get("inputs") or {}
        outputs = flow.get("outputs") or {}
        if output_key is not None and output_key not in outputs:
            known = ", ".join(outputs) or "none"
            raise ValueError(f"{bundle} has no output {output_key!r}. Its outputs: {known}.")
        super().__init__(name or manifest.get("name") or folder.stem)
        self.input_mapper = input_mapper or self._default_inputs
        self.output_key = output_key
        self.run_kwargs = run_kwargs or {}

    def _default_inputs(self, input_text: str) -> Any:
        """Text as it is, where the flow can take that, and JSON otherwise."""
        kinds = [_fields(declared).get("type") or "string" for declared in self._inputs.values()]
        if kinds == ["string"]:
            return input_text
        try:
            given = json.loads(input_text)
        except (ValueError, RecursionError):
            given = input_text
        by_name = isinstance(given, dict) and given.keys() == self._inputs.keys()
        if len(kinds) == 1 and not by_name:
            return {next(iter(self._inputs)): given}
        if isinstance(given, dict):
            return given
        if kinds:
            raise ValueError(
                f"The flow has the inputs {', '.join(self._inputs)}. Send them as a JSON object, "
                "or give ECPFlowAdapter an input_mapper."
            )
        return input_text

    def _invoke(self, input_text: str, turn: Turn) -> Any:
        inputs = mapped_inputs(self.input_mapper, input_text, next(iter(self._inputs), "input"))
        calls = CallLog(turn.step.recording.masking)
        turn.step.watchers += (calls,)
        try:
            outputs = self.runtime.run(self.bundle, inputs=inputs, **self.run_kwargs)
        except Exception as error:
            if not (is_control_flow(error) and hasattr(error, "questions")):
                raise
            for question in error.questions:
                turn.report("question", question.text)
            outputs = {"questions": msgspec.to_builtins(error.questions)}
        finally:
            calls.closed = True
        turn.report("tool_calls", calls.tool_calls())
        turn.report("usage", calls.usage())
        return outputs

    def _read(self, response: Any, turn: Turn) -> TurnOutcome:
        thoughts, calls = [structured_text(response)], calls_in(turn.reported("tool_calls")[0])
        if questions := turn.reported("question"):
            return TurnOutcome(
                "\n".join(questions), thoughts, calls, turn.reported_usage(), status="paused"
            )
        key = self.output_key or (next(iter(response)) if len(response) == 1 else None)
        answer = response if key is None else response[key]
        if not isinstance(answer, str):
            answer = json.dumps(answer, ensure_ascii=False, separators=(",", ":"))
        return TurnOutcome(answer, thoughts, calls, turn.reported_usage())


def _read_fields(path: Path) -> dict[str, Any]:
    """The runtime has checked the file, and puts up with bytes that are not UTF-8."""
    return _fields(json.loads(path.read_text(encoding="utf-8-sig", errors="replace")))


def _fields(written: dict[str, Any] | None) -> dict[str, Any]:
    """The runtime takes field names in any letter case."""
    return {name.lower(): value for name, value in (written or {}).items()}
