"""What a tool call's log file holds: its result as text, and its error."""

from typing import Any

import msgspec

from tracebus.events import StepFinished
from tracebus.store._sharing import Sharer
from tracebus.values import size_of

# A shorter log takes one block of the disk anyway.
_LONG_LOG_BYTES = 4096
_REPEATED = (
    "This result of {size:,} bytes mostly repeats earlier ones, so it is stored only once.\n"
    "`tracebus show RUN --step {step_id}` prints it.\n"
)


class ToolLogs:
    """For the calls of one run, in their order."""

    def __init__(self) -> None:
        self._sharer: Sharer | None = None

    def text(self, call: StepFinished) -> bytes:
        output = self._result(call.output_json, call.step_id)
        if not call.error:
            return output
        error = f"{call.error.traceback or call.error}\n".encode()
        return error if output == b"null" else output + b"\n" + error

    def _result(self, value: Any, step_id: int) -> bytes:
        if (size := size_of(value)) >= _LONG_LOG_BYTES:
            self._sharer = self._sharer or Sharer()
            new_bytes = len(self._sharer.compact(value))
            if 2 * new_bytes < size:
                return _REPEATED.format(size=size, step_id=step_id).encode()
        json = bytes(value)
        return msgspec.json.decode(json, type=str).encode() if json.startswith(b'"') else json
