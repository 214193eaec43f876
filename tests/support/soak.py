"""How long the fault tests go on, and what a process has left open."""

import gc
import os
import threading
from pathlib import Path

SOAKING = bool(os.environ.get("SOAK"))


def rounds(quick, soak):
    return soak if SOAKING else quick


def resources():
    """This process's open descriptors, its children, and its threads but for idle pools."""
    gc.collect()
    descriptors = []
    for entry in Path("/proc/self/fd").iterdir():
        try:
            descriptors.append(os.readlink(entry))
        except FileNotFoundError:  # That of the listing itself.
            continue
    children = [
        child
        for task in Path("/proc/self/task").iterdir()
        for child in _read(task / "children").split()
    ]
    return {
        "descriptors": len(descriptors),
        "children": children,
        "threads": {t for t in threading.enumerate() if "worker" not in t.name.lower()},
    }


def nothing_added_since(before):
    now = resources()
    same = now["children"] == before["children"] and now["threads"] <= before["threads"]
    return same and now["descriptors"] <= before["descriptors"]


def _read(path):
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):  # The thread has ended.
        return ""
