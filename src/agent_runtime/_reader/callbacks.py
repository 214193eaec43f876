"""Answering an executable's tool calls, and mending what its events say of them."""

import collections
import contextlib
import itertools
import logging
import re

from .._current_call import CallContext
from .._engine.journal_file import journal_path
from .._failure import Failure, describe
from .._feed import Feed
from .._job import Job
from .._tools import Toolbox
from .._values import Object
from .spans import Spans

# The Go binary wraps a failure in the callback's URL, and keeps 200 bytes of the reply.
_WRAPPED = re.compile(r'tool HTTP call to \S+ status 500: \{"failure": (\d+),.*', re.DOTALL)

_log = logging.getLogger("agent_runtime")


class Callbacks:
    def __init__(self, tools: Toolbox, feed: Feed, spans: Spans, job: Job) -> None:
        self._job = job
        self._tools = tools
        self._feed = feed
        self._spans = spans
        self._numbers = itertools.count(1)
        self._failures: list[tuple[str, str, BaseException | None]] = []
        self._disguised: collections.Counter[tuple[str, str]] = collections.Counter()
        self._skips: dict[str, list[str]] = collections.defaultdict(list)

    async def answer(self, ref: str, args: Object, context: CallContext) -> tuple[int, Object]:
        """Call a tool, and return the status and body of the reply.

        The step is recorded from here, where its arguments and result certainly belong together.
        """
        span_id = context.span_id
        start = await self._spans.claim_tool_start(ref, args, span_id)
        await self._feed.delivered()
        steps, own_id = self._feed.recording, f"call-{next(self._numbers)}"
        context.span_id = own_id
        steps.add({**start, "event": "tool_start", "span_id": own_id, "tool": ref, "args": args})
        try:
            output = await steps.perform(own_id, lambda: self._tools.call(ref, args, context))
        except Exception as error:
            text = describe(error)
            steps.add({"event": "tool_error", "span_id": own_id, "error": text})
            if start.get("attempt") and not span_id:
                # In a tool loop, the Go binary would show the model the URL with its secret.
                self._disguised[ref, text] += 1
                return 200, {"error": text}
            cause = error.__cause__ if isinstance(error, Failure) else error
            self._failures.append((ref, text, cause))
            return 500, {"failure": len(self._failures) - 1, "error": text}
        steps.add({"event": "tool_done", "span_id": own_id, "output": output})
        return 200, output

    def observe(self, event: Object) -> None:
        """Take the executable's next event."""
        kind, node = event["event"], event.get("node", "")
        if event.get("error"):
            event["error"] = self.restore(event["error"])
        if "span_id" not in event:
            if kind == "flow_start":
                self._pass_journal_by()
            elif kind == "node_skip":
                self._skips[node].append(event.get("error", ""))
            elif kind == "node_done" and self._skips.get(node) and not event.get("output"):
                event.update(error=self._skips[node].pop(0), attempt=1, max_retries=0)
            elif kind == "tool_done" and event.get("attempt"):
                self._undisguise(event)
        self._spans.add(event)
        self._feed.notify(event)

    def _pass_journal_by(self) -> None:
        """The Go binary, whose events have no spans, neither reads nor clears a journal."""
        resume, checkpoint = self._job.resume, self._job.checkpoint
        if resume and journal_path(resume).exists():
            _log.warning("the Go binary reads no journal, so its step's finished calls run again")
        elif checkpoint:
            with contextlib.suppress(OSError):
                journal_path(checkpoint).unlink()  # An earlier run's.

    def restore(self, message: str) -> str:
        """Put a tool's whole message back in place of what the Go binary made of it."""
        return _WRAPPED.sub(lambda wrapped: self._failures[int(wrapped[1])][1], message)

    def cause_of(self, message: str) -> BaseException | None:
        for ref, text, error in reversed(self._failures):
            if message.endswith(text) and ref in message:
                return error
        return None

    def _undisguise(self, event: Object) -> None:
        output = event.get("output") or {}
        key = event.get("tool", ""), str(output.get("error"))
        if len(output) == 1 and self._disguised[key]:
            self._disguised[key] -= 1
            event.update(event="tool_error", error=event.pop("output")["error"])
