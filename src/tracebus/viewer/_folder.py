"""The runs of one trace folder that may be served, and the names that addresses give them."""

import os
from pathlib import Path
from urllib.parse import quote, unquote

from tracebus.store import Run, RunFolderError, RunFolders, printable

LEADS_OUT = (
    "It is a link that leads out of the trace folder, so it is not served. Copy the run here, or "
    "pass its own folder to `tracebus view`."
)


class NotFound(Exception):
    """There is no such run or step. The message is for the page to show."""


class ServedFolder(RunFolders):
    """It may also be one run's folder, and then no other run is served."""

    def folder_of(self, address: str) -> Path:
        plain = unquote(address, errors="surrogateescape")
        folder = self.directory / plain
        is_child = folder.name == plain and plain not in ("", "..")
        if not (is_child and self.only in (None, plain) and os.path.lexists(folder)):
            raise NotFound(f"There is no run {printable(plain)} in {printable(self.path)}.")
        return folder

    def run_at(self, address: str) -> Run:
        folder = self.folder_of(address)
        if os.path.islink(folder) and not Path(os.path.realpath(folder)).is_relative_to(self.path):
            raise RunFolderError(LEADS_OUT)
        return self.load(folder.name)


def address_name(folder_name: str) -> str:
    """What addresses call a run: its folder's name, which need not even be valid text."""
    return quote(folder_name, safe="", errors="surrogateescape")
