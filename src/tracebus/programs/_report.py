"""What the processes of a program have reported, put together."""

import os
from typing import Any


class ReportedProcess:
    def __init__(self, name: str, parent: str | None, started: float) -> None:
        self.name = name
        self.parent = parent
        self.started = started
        self.runs: list[str] = []
        self.own_run: str | None = None
        self.error: dict[str, Any] | None = None


class ProcessReports:
    def __init__(self, lines: list[dict[str, Any]]) -> None:
        self.processes: dict[str, ReportedProcess] = {}
        self.command: list[str] = []
        self.variables: dict[str, str | None] = {}
        # Stretches of standard output, each of one process, and inside or outside a call.
        self.output: list[dict[str, Any]] = []
        self.unhooked: dict[str, str] = {}
        # The tools that a model was offered, each with its definitions if there are several.
        self.offered: dict[str, list[str]] = {}
        self._notes: dict[str, None] = {}
        for line in lines:
            self._add(line)
        for stretch in self.output:
            stretch["text"] = "".join(stretch["text"])

    def _add(self, line: dict[str, Any]) -> None:
        if "unhooked" in line:
            self.unhooked[line["unhooked"]] = line["why"]
            return
        name = line["process"]
        if "started" in line:
            self.processes[name] = ReportedProcess(name, line["parent"], line["started"])
        process = self.processes[name]
        # A test suite may have removed its runs again.
        if "run" in line and os.path.isfile(os.path.join(line["run"], "meta.json")):
            process.runs.append(line["run"])
        if "output" in line:
            self._add_output(name, line["in_call"], line["output"])
        process.own_run = line.get("own_run", process.own_run)
        process.error = line.get("error", process.error)
        self.command = self.command or line.get("command", [])
        self.variables |= line.get("variables", {})
        self.offered |= line.get("offered", {})
        self._notes |= dict.fromkeys(line.get("notes", ()))

    def _add_output(self, process: str, in_call: bool, text: str) -> None:
        last = self.output[-1] if self.output else {}
        if (last.get("process"), last.get("in_call")) == (process, in_call):
            last["text"].append(text)
        else:
            self.output.append({"process": process, "in_call": in_call, "text": [text]})

    @property
    def main(self) -> ReportedProcess:
        return next(iter(self.processes.values()))

    @property
    def runs(self) -> list[str]:
        return [run for process in self.processes.values() for run in process.runs]

    @property
    def notes(self) -> list[str]:
        """What the user should know before relying on a replay."""
        unrecorded = [
            f"A process of {python} was not recorded ({why}). If it makes calls, install tracebus "
            "in its environment."
            for python, why in self.unhooked.items()
        ]
        return [*self._notes, *unrecorded]

    def parent_run(self, process: ReportedProcess) -> str | None:
        """The first run of the nearest ancestor that has one."""
        parent = self.processes.get(process.parent or "")
        if parent is None:
            return None
        return parent.runs[0] if parent.runs else self.parent_run(parent)
