"""The temporary folder through which a run's inputs go out and its outcome comes back."""

import json
import os
import re
import signal
from pathlib import Path
from typing import Any

from .._files import read_object
from .._job import Job, is_run_id
from .._types import MissingAPIKeyError, Question, RunError, RunPaused
from .._values import Object, admit

# The end of stderr says why a process died; before it is a line for each event.
_STDERR_TAIL_BYTES = 64 << 10
_PROGRESS_LINE = re.compile(r"^\[[A-Z]+\] .*\n?", re.MULTILINE)


class Workspace:
    def __init__(self, folder: Path, job: Job) -> None:
        self.folder = folder
        self.stderr = folder / "stderr.txt"
        self._job = job
        self._banked = folder / "banked.json"
        self._run_id = job.run_id
        if job.resume:
            self._run_id = str(read_object(job.resume, "the checkpoint").get("run_id", ""))
            if not is_run_id(self._run_id):
                raise RuntimeError(f"{str(job.resume)!r} is not a checkpoint: bad run_id.")

    def write(self, name: str, value: Any) -> str:
        path = self.folder / name
        path.write_text(json.dumps(value), encoding="utf-8")
        return str(path)

    def arguments(self) -> list[str]:
        """Write the files that the job needs, and return its command line."""
        job = self._job
        arguments = ["run", job.bundle, "--data-dir", str(self.folder), "--run-id", self._run_id]
        if job.inputs:
            arguments += ["--inputs-file", self.write("inputs.json", {"inputs": job.inputs})]
        for name, path in job.files.items():
            arguments += ["--input", f"{name}=@{path}"]
        if job.seed_outputs:
            arguments += ["--seed", self.write("seed.json", {"seed_outputs": job.seed_outputs})]
        for name, answer in job.answers.items():
            arguments += ["--answer", f"{name}=@{self.write(f'answer{len(arguments)}', answer)}"]
        if job.prior_outputs:
            pool = self.write("pool.json", {"v": 1, "entries": admit(job.prior_outputs.entries)})
            arguments += ["--prior-outputs", pool, "--prior-outputs-out", str(self._banked)]
            for name in job.advisory_inputs:
                arguments += ["--advisory", name]
        options = {
            "--from": job.start_at,
            "--to": job.stop_after,
            "--checkpoint": job.checkpoint,
            "--resume": job.resume,
        }
        for flag, value in options.items():
            arguments += [flag, os.fspath(value)] if value else []
        return arguments

    def collect_banked(self) -> None:
        if self._job.prior_outputs:
            self._job.prior_outputs.banked.update(_read(self._banked).get("entries") or {})

    def outcome(self, code: int) -> Object:
        """Return the result of a process that has exited with *code*, or raise its error."""
        folder = self.folder / "runs" / self._run_id
        meta = _read(folder / "meta.json")
        if meta.get("status") == "error":
            raise RunError(meta.get("error", ""), self._run_id)
        if meta.get("status") == "paused":
            raise RunPaused([Question(**each) for each in meta["questions"]], self._run_id)
        if meta.get("status") == "done":
            return read_object(folder / "output.json", "the flow's output")
        if not meta and code == 0:
            return {}

        with self.stderr.open("rb") as file:
            file.seek(max(self.stderr.stat().st_size - _STDERR_TAIL_BYTES, 0))
            stderr = _PROGRESS_LINE.sub("", file.read().decode(errors="replace")).strip()
        if not meta and (keys := re.findall(r"^missing-api-key: (\S+)", stderr, re.MULTILINE)):
            raise MissingAPIKeyError(keys, stderr)
        how = f" ({signal.strsignal(-code)})" if code < 0 else ""
        when = " before the flow finished" if meta else ""
        raise RuntimeError(f"agent-runtime exited with code {code}{how}{when}: {stderr}")


def _read(path: Path) -> Object:
    """A killed process may leave no file, or half of one."""
    try:
        return read_object(path, "a file of the run")
    except RuntimeError:
        return {}
