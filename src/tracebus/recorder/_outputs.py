"""What a step holds of its function's result, or of the items that its stream delivered."""

from typing import Any

import msgspec
from msgspec import Raw

from tracebus.recorder._masking import mask_across
from tracebus.recorder._plain import TOO_LARGE, valid_text
from tracebus.recorder._replies import Reply
from tracebus.recorder._step import Step

# A stream may never end, and its items wait in memory until it does.
MAX_STREAM_BYTES = 256 * 2**20
_ITEM_OVERHEAD_BYTES = 100

_encode = msgspec.json.encode


class Output:
    """A tool's output is its result itself. One instance collects one stream."""

    @staticmethod
    def set_result(step: Step, result: object) -> None:
        step.output = result

    def __init__(self, step: Step, *, capture: bool) -> None:
        self._recording = step.recording
        self._items: list[Raw] = []
        self._room = MAX_STREAM_BYTES if capture else 0
        self._only_text = True
        self._items_cut = 0
        self.returned: object = None
        self.source: object = None  # The stream itself, if it may know more than its items.

    def add(self, item: object) -> None:
        if self._room <= 0:
            self._items_cut += 1
            return
        frozen = self._recording.freeze(item)
        self._room -= len(frozen) + _ITEM_OVERHEAD_BYTES
        self._only_text = self._only_text and isinstance(item, str)
        self._items.append(frozen)

    def fill(self, step: Step) -> None:
        if step.output_json is None:
            step.output_json = Raw(_encode(self._collected()))

    def _collected(self) -> dict[str, Any]:
        items: list[Any] = list(self._items)
        if self._only_text and self._recording.channel.heard:
            # A secret may come a few characters at a time.
            texts = [valid_text(str(msgspec.json.decode(item))) for item in items]
            items = mask_across(texts, self._recording.masking._suspects(_encode("".join(texts))))
        collected: dict[str, Any] = {"items": items}
        if self._items_cut:
            collected |= {"items": [*items, TOO_LARGE], "items_cut": self._items_cut}
        if self.returned is not None:
            collected["result"] = self._recording.freeze(self.returned)
        return collected


class BoundaryOutput(Output):
    @staticmethod
    def set_result(step: Step, result: object) -> None:
        step.output = {"result": result}


class ModelOutput(Output):
    """``text`` and ``tool_calls`` where the shape is known, and a whole reply as ``response``."""

    @staticmethod
    def set_result(step: Step, result: object) -> None:
        step.output = {} if isinstance(result, str) else {"response": result}

        def read_reply(step: Step) -> None:
            reply = Reply()
            if reply.add(result):
                step.output = reply.summary() | step.output
                _set_model_and_usage(step, reply)

        step.before_finish = read_reply

    def __init__(self, step: Step, *, capture: bool) -> None:
        super().__init__(step, capture=capture)
        self._reply = Reply()
        self._only_text_was_known = True

    def add(self, item: object) -> None:
        if self._reply.add(item):
            self._only_text_was_known &= isinstance(item, str)
        elif self._only_text_was_known:  # Otherwise it is a client's ping or derived event.
            super().add(item)

    def fill(self, step: Step) -> None:
        reply = self._reply
        reply.catch_up_with(self.source)
        _set_model_and_usage(step, reply)
        if step.output_json is None:
            output = {k: self._recording.freeze(v) for k, v in reply.summary().items()}
            if self._items or self.returned is not None:
                output |= self._collected()
            step.output_json = Raw(_encode(output))


def _set_model_and_usage(step: Step, reply: Reply) -> None:
    step.model = reply.model or step.model
    if reply.usage is None or step.counted is None:
        step.usage = reply.usage
    # A wrapper that hands on the reply of another must not count its tokens again.
    elif not any(carrier is reply.usage_carrier for carrier in step.counted):
        step.counted.append(reply.usage_carrier)
        step.usage = reply.usage
