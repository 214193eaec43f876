"""A replay works on copies of a program's checkpoints, and never changes the real ones."""

import contextlib
import shutil
import tempfile
import weakref
from pathlib import Path

from tracebus.recorder import Interceptor

from ._engine.journal import digest
from ._engine.journal_file import journal_path
from ._job import Job

_folders: weakref.WeakKeyDictionary[Interceptor, Path] = weakref.WeakKeyDictionary()


def use_copies(job: Job, replay: Interceptor) -> None:
    """A later run in the same replay resumes from the copy that an earlier one wrote."""
    if replay not in _folders:
        _folders[replay] = Path(tempfile.mkdtemp(prefix="agent-runtime-replay-"))
        weakref.finalize(replay, shutil.rmtree, _folders[replay], ignore_errors=True)

    def copy_of(path: Path) -> Path:
        return _folders[replay] / f"{digest(str(path.resolve()))}.json"

    if real := job.resume:
        job.resume = copy = copy_of(real)
        if not (copy.exists() or real.exists()):
            raise RuntimeError(f"cannot read the checkpoint {str(real)!r}: there is no such file")
        if not copy.exists():
            shutil.copyfile(real, copy)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(journal_path(real), journal_path(copy))
    if job.checkpoint:
        job.checkpoint = copy_of(job.checkpoint)
