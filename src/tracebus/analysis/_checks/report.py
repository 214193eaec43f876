"""Running tests against a run, and their results, whose fields are those of ``--json``."""

from collections import Counter
from collections.abc import Iterable
from xml.etree import ElementTree

from msgspec import Struct

from tracebus.analysis._checks.assertions import Subject
from tracebus.analysis._checks.parsing import Case, Check
from tracebus.store import printable

_COMPLETENESS = "The recording is complete"
# printable escapes every other character that XML forbids.
_NOT_IN_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


class Outcome(Struct, frozen=True, rename={"failure": "message"}):
    """One assertion's result. ``failure`` is printable lines, or None if it held."""

    type: str
    line: int | None
    passed: bool
    failure: str | None


class CheckResult(Struct, frozen=True, rename={"outcomes": "assertions"}):
    """One test's result. The built-in test of completeness has no ``file``."""

    name: str
    file: str | None
    line: int | None
    passed: bool
    outcomes: list[Outcome]

    @property
    def failures(self) -> list[str]:
        return [self._place(each) + each.failure for each in self.outcomes if each.failure]

    def _place(self, outcome: Outcome) -> str:
        return f"{printable(self.file, 1000)}:{outcome.line}: " if self.file else ""


class CheckReport(Struct, frozen=True, rename={"results": "tests"}):
    run_id: str
    passed: bool
    gaps: list[str]
    results: list[CheckResult]

    @property
    def failed(self) -> list[CheckResult]:
        return [result for result in self.results if not result.passed]

    def junit_xml(self) -> bytes:
        cases = [
            JUnitCase(
                result.name,
                result.file or "tracebus",
                "failure" if result.failures else None,
                result.failures,
                {"file": result.file, "line": str(result.line)} if result.file else {},
            )
            for result in self.results
        ]
        return junit_xml(self.run_id, cases)


class JUnitCase(Struct, frozen=True):
    """``outcome`` is failure, error or skipped, or None for a case that has passed."""

    name: str
    group: str
    outcome: str | None
    details: list[str]
    attributes: dict[str, str] = {}


def junit_xml(suite_name: str, cases: list[JUnitCase]) -> bytes:
    outcomes = Counter(case.outcome for case in cases)
    totals = {"tests": len(cases), "failures": outcomes["failure"], "errors": outcomes["error"]}
    counts = {name: str(count) for name, count in totals.items()}
    root = ElementTree.Element("testsuites", counts, name="tracebus")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=_xml_line(suite_name))
    for case in cases:
        named = {"name": case.name, "classname": case.group, **case.attributes}
        element = ElementTree.SubElement(
            suite, "testcase", {k: _xml_line(v) for k, v in named.items()}
        )
        if case.outcome:
            lines = "\n".join(case.details).split("\n")
            inner = ElementTree.SubElement(element, case.outcome, message=_xml_line(lines[0]))
            inner.text = "\n".join(map(_xml_line, lines))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def run_cases(
    subject: Subject, cases: Iterable[Case], *, allow_incomplete: bool = False
) -> CheckReport:
    results = []
    if not allow_incomplete and (problem := incompleteness(subject)):
        outcomes = [Outcome("complete", None, False, problem)]
        results.append(CheckResult(_COMPLETENESS, None, None, False, outcomes))
    for case in cases:
        outcomes = [_outcome(subject, check) for check in case.checks]
        passed = all(outcome.passed for outcome in outcomes)
        results.append(CheckResult(case.name, str(case.path), case.line, passed, outcomes))
    return CheckReport(subject.run.id, all(each.passed for each in results), subject.gaps, results)


def incompleteness(subject: Subject) -> str | None:
    return f"expected a complete recording, but {'; '.join(subject.gaps)}" if subject.gaps else None


def _outcome(subject: Subject, check: Check) -> Outcome:
    failure = check.assertion(subject)
    if failure and check.message:
        failure += f"\n  {printable(check.message.strip(), 1000)}"
    return Outcome(check.type, check.line, not failure, failure)


def _xml_line(text: str) -> str:
    return printable(text, 4000).translate(_NOT_IN_XML)
