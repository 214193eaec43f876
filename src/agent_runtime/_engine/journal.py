"""The calls of the step that the checkpoint has not reached yet, so that a resume repeats none.

- A call is known by its place in the flow, which is the same in whatever order items run.
- An outcome is written before the flow acts on it. A resume runs the step from its start, and
  takes each outcome from here, failures too, so that it goes the same way.
- Outcomes that ended the run are forgotten, or no resume could get past them.
- The journal is emptied only after the checkpoint has moved on.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

from tracebus.concurrency import os_lock
from tracebus.values import canonical_json

from .._bundle.model import Bundle, Subflow, ToolCall
from .._current_call import question_in
from .._failure import Failure, nearest
from .._files import reason
from .._job import Job
from .._types import Question
from .._values import compact_json, equal
from . import journal_file as disk
from .checkpoint import Checkpoint
from .journal_file import Answered, Entry, Failed, Finished, Forgotten, Header, Late, Started

_log = logging.getLogger("agent_runtime")
_SEPARATORS = {ord(mark): f"%{ord(mark):02X}" for mark in "%/#?="}
_ATTEMPT = re.compile(r"#\d+")


def digest(value: Any) -> str:
    try:
        encoded = canonical_json(value)
    except UnicodeEncodeError:
        encoded = json.dumps(msgspec.to_builtins(value), sort_keys=True).encode()
    return hashlib.blake2b(encoded, digest_size=16).hexdigest()


def place_name(name: str) -> str:
    """A node's or a branch's name as one part of a place."""
    return name.translate(_SEPARATORS)


def without_attempts(call: str) -> str:
    return _ATTEMPT.sub("", call) if "#" in call else call


class Journal:
    """With no checkpoint to lie beside, it is not `is_kept`, and nothing else may be called."""

    def __init__(self, job: Job) -> None:
        self._job = job
        beside = job.checkpoint or job.resume
        self._path = disk.journal_path(beside) if beside else Path()
        self._file: int | OSError | None = None
        self._unwritten = b""  # What goes before the next entry.
        self._header = b""
        self._is_empty = True
        self._writing = os_lock()
        self._earlier_lines = b""
        self._outcomes: dict[str, Finished | Failed] = {}
        self._answers: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
        self._new_answers: list[Answered] = []
        #: The names of the calls that had started and not ended, by their places.
        self.interrupted: dict[str, str] = {}
        # By the place of a failed node, its calls to forget unless something handles the failure.
        self._unhandled: dict[str, list[str]] = {}
        self.is_kept = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if isinstance(self._file, int):
            with contextlib.suppress(Failure):
                for calls in self._unhandled.values():
                    for call in calls:
                        self.write(Forgotten(call))
            disk.close(self._file, self._path)
        self._file = None

    def lock(self) -> None:
        """Call this before reading the checkpoint, which another run could be about to move on."""
        self.is_kept = bool(self._job.checkpoint or (self._job.resume and self._path.exists()))
        try:
            self._file = disk.open_locked(self._path) if self.is_kept else None
        except BlockingIOError:
            raise RuntimeError(
                f"another run is using {str(self._path)!r}, and two would make the same calls. "
                "Wait for it to end, or give this run a checkpoint of its own."
            ) from None
        except OSError as error:
            self._file = error  # For `begin`, which fails the run as a checkpoint would.

    def load(self, bundle: Bundle, state: Checkpoint) -> None:
        """Read what an earlier run left and take the job's answers, or raise `RuntimeError`."""
        if self.is_kept:
            header = Header(disk.VERSION, state.run_id, digest(state.inputs), _outline(bundle))
            self._header, self._run_id = disk.line_of(header), state.run_id
            if self._job.resume:
                self._read(disk.journal_path(self._job.resume), header, state.visited)
        self._take_answers(self._job.answers)

    def _read(self, path: Path, header: Header, visited: set[str]) -> None:
        refusal = f"cannot resume with the journal {str(path)!r}: "
        remedy = ". Restore what belongs together, or delete the journal to run its calls again."
        try:
            entries, lines = disk.read_entries(path)
        except (OSError, ValueError) as error:
            raise RuntimeError(refusal + reason(error) + remedy) from None
        done = set(map(place_name, visited))
        for entry in entries:
            if isinstance(entry, Header):
                continue
            if entry.call.partition("/")[0].partition("#")[0] not in done:
                self._apply(entry)
        found = next((entry for entry in entries if not isinstance(entry, Late)), None)
        if found is None:
            return
        if not isinstance(found, Header) or found.version != disk.VERSION:
            raise RuntimeError(f"{refusal}it is no journal of version {disk.VERSION}{remedy}")
        if (found.run_id, found.inputs) != (header.run_id, header.inputs):
            raise RuntimeError(f"{refusal}it is of another run, or of other inputs{remedy}")
        if self._outcomes or self._answers:
            if found.bundle != header.bundle:
                raise RuntimeError(f"{refusal}it is of another bundle{remedy}")
            self._earlier_lines = lines

    def _apply(self, entry: Entry) -> None:
        call = entry.call
        if isinstance(entry, Late):
            if entry.run_id == self._run_id and call not in self._outcomes:
                self._apply(entry.finished)
        elif isinstance(entry, Finished | Failed):
            self._outcomes[call] = entry
            self.interrupted.pop(call, None)
        else:
            self._outcomes.pop(call, None)
            if isinstance(entry, Started):
                self.interrupted[call] = entry.name
            elif isinstance(entry, Answered):
                self._answers[without_attempts(call), entry.digest].append(entry.answer)

    def _take_answers(self, answers: Mapping[str, Any]) -> None:
        if not answers:
            return
        open_ones = {
            question.id: (question, outcome)
            for outcome in self._outcomes.values()
            if isinstance(outcome, Finished) and (question := self.question(outcome))
        }
        given = {
            _question_id(place, number): answer
            for (place, _), earlier in self._answers.items()
            for number, answer in enumerate(earlier)
        }
        for name, answer in answers.items():
            if name in open_ones:
                question, outcome = open_ones[name]
                if question.choices and not any(equal(answer, one) for one in question.choices):
                    raise RuntimeError(
                        f"the answer to {name!r} must be one of {compact_json(question.choices)}, "
                        f"not {compact_json(answer)}."
                    )
                self._new_answers.append(Answered(outcome.call, outcome.digest, answer))
                self._apply(self._new_answers[-1])
            # A resume that was killed may be repeated as it was.
            elif not (name in given and equal(given[name], answer)):
                hint = nearest(name, open_ones) if open_ones else " None is open."
                raise RuntimeError(f"{name!r} is no open question of this run.{hint}")

    def begin(self) -> None:
        """Make the file this run's. Until now, nothing in it has changed."""
        job, earlier = self._job, self._earlier_lines
        is_same_file = not job.checkpoint or (job.resume and _is_same(job.checkpoint, job.resume))
        if not job.resume and self._size():
            note = "%r has the calls of an unfinished run. With no resume, they are all made again"
            _log.warning(note, str(self._path))
        self._cut_to(len(earlier) if is_same_file else 0)  # Without a torn last line.
        if earlier and not is_same_file:
            self._append(earlier)
        self._unwritten, self._is_empty = b"" if earlier else self._header, not earlier
        self._earlier_lines = b""
        for answer in self._new_answers:
            self.write(answer)

    def clear(self) -> None:
        """The checkpoint has all that the journal has."""
        if self._job.checkpoint and not self._is_empty:
            self._cut_to(0)
            self._unwritten, self._is_empty = self._header, True

    def write(self, entry: Entry) -> None:
        with self._writing:
            self._append(self._unwritten + disk.line_of(entry))
            self._unwritten, self._is_empty = b"", False

    def write_late(self, finished: Finished) -> None:
        disk.append_late(self._path, Late(finished.call, self._run_id, finished))

    def _append(self, data: bytes) -> None:
        try:
            disk.append(self._descriptor(), data)
        except OSError as error:
            self._file_failed(error)

    def _cut_to(self, size: int) -> None:
        try:
            os.ftruncate(self._descriptor(), size)
        except OSError as error:
            self._file_failed(error)

    def _size(self) -> int:
        return os.fstat(self._file).st_size if isinstance(self._file, int) else 0

    def _descriptor(self) -> int:
        if isinstance(self._file, int):
            return self._file
        raise self._file or OSError("the run has ended")

    def _file_failed(self, error: OSError) -> None:
        message = f"cannot write the checkpoint's journal {str(self._path)!r}: {reason(error)}"
        raise Failure(message, fatal=True) from error

    def recall(self, call: str, expected_digest: str = "") -> Finished | Failed | None:
        outcome = self._outcomes.pop(call, None)
        if outcome and outcome.digest != expected_digest:
            raise Failure(
                f"the call {call!r} was made before with other arguments, so the bundle or a file "
                f"that it reads has changed. Restore that, or delete {str(self._path)!r} to make "
                "all of this step's calls again",
                fatal=True,
            )
        return outcome

    def answers(self, call: str, its_digest: str) -> list[Any]:
        return self._answers.get((without_attempts(call), its_digest), []) if self._answers else []

    def question(self, finished: Finished) -> Question | None:
        asked = question_in(finished.output) if finished.digest else None
        if asked is None:
            return None
        number = len(self.answers(finished.call, finished.digest))
        name = _question_id(without_attempts(finished.call), number)
        choices = asked["choices"] if isinstance(asked.get("choices"), list) else []
        return Question(name, str(asked.get("text", "")), choices, asked.get("details"))

    def node_failed(self, place: str, calls: Iterable[str]) -> None:
        self._unhandled[place] = list(calls)

    def failure_handled(self, place: str) -> None:
        """The node at *place* skips or retries, so the failures inside it stand."""
        for inner in list(self._unhandled):
            if inner.startswith(f"{place}/"):
                del self._unhandled[inner]


def _is_same(one: Path, other: Path) -> bool:
    return os.path.realpath(disk.journal_path(one)) == os.path.realpath(disk.journal_path(other))


def _question_id(place: str, number: int) -> str:
    return f"{place}?{number + 1}" if number else place


def _outline(bundle: Bundle) -> str:
    """A digest of what gives a place its meaning. Prompts and settings may change meanwhile."""
    nodes: list[Any] = [bundle.name, bundle.entry]
    for name, node in sorted(bundle.nodes_from(bundle.entry), key=lambda n: (n[0], n[1].ref)):
        config, over = node.config, node.paths.get("config.over")
        tool = config.tool if isinstance(config, ToolCall) else None
        flow = config.flow if isinstance(config, Subflow) else None
        nodes.append([name, node.type, tool, flow, node.children, over and over.text])
    return digest(nodes)
