"""Running tests against a run, and their results."""

from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

from msgspec import Struct

from tracebus.analysis._checks.parsing import Case, Check
from tracebus.analysis._checks.subject import Subject
from tracebus.store import printable

_COMPLETENESS = "The recording is complete"
# printable escapes every other character that XML forbids.
_NOT_IN_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


class Outcome(Struct, frozen=True):
    """One assertion's result. ``failure`` is printable lines, or None if it held."""

    type: str
    line: int | None
    failure: str | None


class CheckResult(Struct, frozen=True):
    """One test's result. The built-in test of completeness has no ``file``."""

    name: str
    file: str | None
    line: int | None
    outcomes: list[Outcome]

    @property
    def failures(self) -> list[str]:
        return [
            (f"{printable(self.file, 1000)}:{outcome.line}: " if self.file else "")
            + outcome.failure
            for outcome in self.outcomes
            if outcome.failure
        ]


class CheckReport(Struct, frozen=True):
    run_id: str
    gaps: list[str]
    results: list[CheckResult]

    @property
    def failed(self) -> list[CheckResult]:
        return [result for result in self.results if result.failures]

    def record(self) -> dict[str, Any]:
        tests = [
            {
                "name": result.name,
                "file": result.file,
                "line": result.line,
                "passed": not result.failures,
                "assertions": [
                    {"type": o.type, "line": o.line, "passed": not o.failure, "message": o.failure}
                    for o in result.outcomes
                ],
            }
            for result in self.results
        ]
        return {"run_id": self.run_id, "passed": not self.failed, "gaps": self.gaps, "tests": tests}

    def junit_xml(self) -> bytes:
        counts = {"tests": str(len(self.results)), "failures": str(len(self.failed)), "errors": "0"}
        root = ElementTree.Element("testsuites", counts, name="tracebus")
        suite = ElementTree.SubElement(root, "testsuite", counts, name=_xml_line(self.run_id))
        for result in self.results:
            file = _xml_line(result.file or "tracebus")
            case = ElementTree.SubElement(
                suite, "testcase", name=_xml_line(result.name), classname=file
            )
            if result.file:
                case.attrib.update(file=file, line=str(result.line))
            if result.failures:
                lines = "\n".join(result.failures).split("\n")
                failure = ElementTree.SubElement(case, "failure", message=_xml_line(lines[0]))
                failure.text = "\n".join(map(_xml_line, lines))
        ElementTree.indent(root)
        document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
        return document + b"\n"


def run_cases(
    subject: Subject, cases: Iterable[Case], *, allow_incomplete: bool = False
) -> CheckReport:
    results = []
    if not allow_incomplete and (problem := incompleteness(subject)):
        results.append(CheckResult(_COMPLETENESS, None, None, [Outcome("complete", None, problem)]))
    for case in cases:
        outcomes = [_outcome(subject, check) for check in case.checks]
        results.append(CheckResult(case.name, str(case.path), case.line, outcomes))
    return CheckReport(subject.run.id, subject.gaps, results)


def incompleteness(subject: Subject) -> str | None:
    return f"expected a complete recording, but {'; '.join(subject.gaps)}" if subject.gaps else None


def _outcome(subject: Subject, check: Check) -> Outcome:
    failure = check.assertion(subject)
    if failure and check.message:
        failure += f"\n  {printable(check.message.strip(), 1000)}"
    return Outcome(check.type, check.line, failure)


def _xml_line(text: str) -> str:
    return printable(text, 4000).translate(_NOT_IN_XML)
