"""Reading run folders without the library's own reader, and running programs that write them."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"bare {constant} is not JSON")

    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), "a key is repeated"
        return dict(pairs)

    return json.loads(text, parse_constant=refuse, object_pairs_hook=unique)


class Folder:
    def __init__(self, path):
        self.path = Path(path)

    @property
    def meta(self):
        return strict_json((self.path / "meta.json").read_text(encoding="utf-8"))

    @property
    def steps(self):
        """The lines, in the file's order."""
        *lines, tail = (self.path / "steps.jsonl").read_bytes().decode().split("\n")
        assert tail == ""
        return [strict_json(line) for line in lines]

    def step(self, name):
        (found,) = [step for step in self.steps if step["name"] == name]
        return found

    def column(self, *keys):
        rows = [tuple(step[key] for key in keys) for step in self.steps]
        return rows if len(keys) > 1 else [value for (value,) in rows]

    def parents(self):
        """Each step's name, with its parent's."""
        names = dict(self.column("step_id", "name"))
        return {name: parent and names[parent] for name, parent in self.column("name", "parent_id")}

    def memory(self, snapshot_id):
        path = self.path / "snapshots" / f"{snapshot_id}.json"
        return strict_json(path.read_text(encoding="utf-8"))["memory"]

    def everything(self):
        """The name and the content of every file."""
        files = [path for path in self.path.rglob("*") if path.is_file()]
        return "\n".join(f"{path.name}\n{path.read_text(encoding='utf-8')}" for path in files)


def folders(directory="traces"):
    """In the order in which the runs started."""
    return sorted(map(Folder, Path(directory).glob("run_*")), key=lambda f: f.meta["start_time"])


def only_folder(directory="traces"):
    (folder,) = folders(directory)
    return folder


def program(source):
    """Write *source* to a file and return the command that runs it."""
    Path("program.py").write_text(textwrap.dedent(source), encoding="utf-8")
    return [sys.executable, "program.py"]


def run_command(command, *, exit_code=0, env=None, timeout=100):
    env = os.environ | (env or {})
    done = subprocess.run(
        command, input="", capture_output=True, encoding="utf-8", env=env, timeout=timeout
    )
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done


def run_program(source, **options):
    return run_command(program(source), **options)


def cli(*arguments, **options):
    return run_command([sys.executable, "-m", "tracebus", *map(str, arguments)], **options)


def eventually(condition, seconds=20):
    """Return the first true result of *condition*."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result
