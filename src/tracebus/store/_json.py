"""Reading the JSON of a run folder, whatever has happened to its files."""

import json
import os
import re
import stat
from pathlib import Path
from typing import Any

import msgspec

from tracebus.store._format import RunFolderError, file_inside

# Room for the largest value that the recorder keeps, even with every character escaped.
MAX_FILE_BYTES = 2 * 2**30

_USUAL_NAME = re.compile(r"(?:(\w+)/)?\w+\.jsonl?")


def parse_json(text: bytes) -> Any:
    """Also takes what Python's json module writes: bare NaN, and halves of surrogate pairs."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        lenient = json.loads(text, parse_constant=str)
        return json.loads(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))


def find_file(folder: Path, name: str) -> str | None:
    """The path of the regular file *name*, if *folder* has it. Refuses to leave *folder*."""
    # Path.resolve costs more than reading a small file, so a name with no link in it skips that.
    usual = _USUAL_NAME.fullmatch(name)
    path = f"{folder}{os.sep}{name}"
    try:
        linked = not usual or (usual[1] and os.path.islink(f"{folder}{os.sep}{usual[1]}"))
        if not linked and stat.S_ISREG(os.lstat(path).st_mode):
            return path
    except (OSError, ValueError):
        return None
    path = str(file_inside(folder, name))
    return path if os.path.isfile(path) else None


def read_json(path: str) -> Any:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES:
                return parse_json(file.readall())
        cause = "it is larger than 2 GiB"
    except MemoryError:
        cause = "it does not fit in memory"
    except RecursionError:
        cause = "it is nested too deeply"
    except (OSError, ValueError) as error:
        cause = str(error)
    raise RunFolderError(f"{path} cannot be read ({cause}). Restore or mend it.")


def read_object(path: str) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise RunFolderError(f"{path} does not hold a JSON object. Restore or mend it.")
    return content
