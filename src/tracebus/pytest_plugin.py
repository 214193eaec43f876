"""Records a marked test's run on request, and replays it from then on.

pytest loads this module in every project that has tracebus installed, so it imports the rest of
the library only when a test asks for it.
"""

import hashlib
import inspect
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import tracebus

if TYPE_CHECKING:
    from tracebus.programs import ProgramUnderTest

_MARKER = "tracebus"
_FIXTURE = "tracebus_run"
_OPTIONS = {"ignore", "masking", "overrides", "live_from", "on_miss", "live", "strict", "allow"}
_LONGEST_NAME = 100
_NOT_COMPARED = "tracebus_not_compared"
_MOST_TESTS_LISTED = 10

_take_key: "pytest.StashKey[_Take]" = pytest.StashKey()
_passed_key: "pytest.StashKey[bool]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tracebus").addoption(
        "--tracebus-record",
        action="store_true",
        help="run the tests marked tracebus for real, and store their recordings",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "tracebus(**options): replay this test's recording; options as in tracebus.replay",
    )


class RunOfTest:
    """What the ``tracebus_run`` fixture gives."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self.recording: bool = item.config.getoption("tracebus_record")
        """Whether calls run for real."""

    def load(self) -> "tracebus.Run":
        """End the test's run and read it, for ``tracebus.testing``. Later steps are appended."""
        from tracebus.concurrency import block

        replayer = self._item.stash[_take_key].replayer
        path = replayer.first_recording().path
        assert path
        block(replayer.end_runs())
        tracebus.flush()
        return tracebus.load_run(path)


@pytest.fixture
def tracebus_run(request: pytest.FixtureRequest) -> RunOfTest:
    """Records or replays this test, like the tracebus marker, and gives access to its run."""
    if _take_key not in request.node.stash:
        pytest.fail(f"Name {_FIXTURE} as a parameter, or mark the test {_MARKER}.", pytrace=False)
    return RunOfTest(request.node)


@pytest.fixture
def tracebus_replay(request: pytest.FixtureRequest) -> Iterator[Callable[..., "ProgramUnderTest"]]:
    """Replays this test's recording in a new process, as ``tracebus replay`` does.

    Call it once, with a command or with ``call="MODULE:NAME"``. ``cwd`` is relative to the test's
    folder. ``tools``, ``ignore``, ``allow``, ``on_miss``, ``live`` and ``strict`` are the command's
    flags. A divergence fails the test. Under ``--tracebus-record`` the program runs for real.
    """
    from tracebus.programs import KeptProgram

    item = request.node
    used: list[KeptProgram] = []
    is_recording, folder = item.config.getoption("tracebus_record"), _recording_folder(item)
    scratch = request.getfixturevalue("tmp_path_factory").mktemp("tracebus")

    def replay(
        command: str | Sequence[str] | None = None,
        *,
        call: str | None = None,
        cwd: str = ".",
        tools: Sequence[str] = (),
        **options: Any,
    ) -> "ProgramUnderTest":
        __tracebackhide__ = True
        if used or bool(command) == bool(call):
            raise TypeError("Call tracebus_replay once in a test, with a command or with call=.")
        used.append(KeptProgram(command, call, item.path.parent / cwd, tools, folder, scratch))
        return used[0].record() if is_recording else used[0].replay(options)

    _require_recording(item)
    yield replay
    if used and is_recording and item.stash.get(_passed_key, False):
        used[0].store()


def _takes_part(item: pytest.Item) -> bool:
    return _FIXTURE in getattr(item, "fixturenames", ()) or bool(item.get_closest_marker(_MARKER))


def _recording_folder(item: pytest.Item) -> Path:
    """Beside the test's file. Names that a file system would confuse get a digest."""
    name = item.nodeid.partition("::")[2].replace("::", ".")
    if not re.fullmatch(rf"[\w.]{{1,{_LONGEST_NAME}}}", name, re.ASCII):
        digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
        name = f"{re.sub(r'[^A-Za-z0-9_.]+', '-', name)[:_LONGEST_NAME].rstrip('-')}-{digest}"
    return item.path.parent / "recordings" / item.path.stem / name


def _options(item: pytest.Item) -> dict[str, Any]:
    """Those of the module, the class and the test, of which the nearest wins."""
    options: dict[str, Any] = {}
    for marker in item.iter_markers(_MARKER):
        if marker.args or marker.kwargs.keys() - _OPTIONS:
            known = ", ".join(sorted(_OPTIONS))
            pytest.fail(f"The tracebus marker takes only the keywords {known}.", pytrace=False)
        options = {**marker.kwargs, **options}
    return options


# In the usual order: after pytest has seen to skip marks, and before it sets up fixtures.
def pytest_runtest_setup(item: pytest.Item) -> None:
    if _takes_part(item):
        _require_recording(item)
        item.stash[_take_key] = _Take(item)


def _require_recording(item: pytest.Item) -> None:
    folder = _recording_folder(item)
    if not (item.config.getoption("tracebus_record") or any(folder.glob("*/meta.json"))):
        message = f"There is no recording in {folder}. Make one with pytest --tracebus-record."
        if os.environ.get("CI", "").lower() in ("", "0", "false"):
            pytest.skip(message)
        pytest.fail(message, pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(
    fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
) -> None:
    # Wider fixtures serve other tests too, so their calls belong in no test's recording.
    if fixturedef.scope == "function" and (take := request.node.stash.get(_take_key, None)):
        take.open()
        take.has_tear_down |= _may_make_calls_at_tear_down(fixturedef)


def _may_make_calls_at_tear_down(fixturedef: "pytest.FixtureDef[Any]") -> bool:
    function = fixturedef.func
    if function.__module__.startswith(("_pytest.", __name__)):
        return False
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return yields or "request" in fixturedef.argnames


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    take = item.stash.get(_take_key, None)
    if take is None:
        return (yield)
    take.open()
    try:
        yield
    except BaseException as error:
        take.replayer.conclude(error)
        raise
    if not take.has_tear_down:  # Else the check waits for that, and pytest calls it an error.
        take.replayer.refuse_unused()
    take.replayer.conclude(None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    # Only the reports tell: a unittest case or a subtest fails without raising.
    report = yield
    if report.when == "call":
        item.stash[_passed_key] = report.passed and item.stash.get(_passed_key, True)
    if report.when == "call" and (take := item.stash.get(_take_key, None)):
        take.note(report)
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    passed = terminalreporter.stats.get("passed", ())
    reports = [report for report in passed if hasattr(report, _NOT_COMPARED)]
    if reports:
        terminalreporter.section("tracebus")
    listed = reports if terminalreporter.verbosity > 0 else reports[:_MOST_TESTS_LISTED]
    for report in listed:
        terminalreporter.line(f"{report.nodeid} passed, but {getattr(report, _NOT_COMPARED)}")
    if len(listed) < len(reports):
        terminalreporter.line(f"And {len(reports) - len(listed):,} more tests; -v lists them.")


class _Take:
    """One test's recording or replay, from its first fixture's set-up to its last tear-down."""

    def __init__(self, item: pytest.Item) -> None:
        from tracebus.replayer import Replayer
        from tracebus.store import list_runs

        self._item = item
        self._folder, options = _recording_folder(item), _options(item)
        self._recording = item.config.getoption("tracebus_record")
        self._opened = self._passed = self._failed = self.has_tear_down = False
        runs: list[tracebus.Run] = []
        if self._recording:
            options = {"on_miss": "live", "masking": options.get("masking")}
        else:
            runs, damaged = list_runs(self._folder)
            for problem in damaged.values():
                raise problem
        self._scratch = Path(tempfile.gettempdir(), f"tracebus-test-{os.urandom(8).hex()}")
        self.replayer = Replayer(runs[::-1], trace_dir=self._scratch, **options)

    def open(self) -> None:
        if not self._opened:
            self._opened = True
            # For the whole process, since an async test's loop has a context of its own.
            self.replayer.open(in_this_context=False)
            self._item.addfinalizer(self.close)  # The first, so it runs after the fixtures' own.

    def note(self, report: pytest.TestReport) -> None:
        self._failed = self._failed or report.failed
        self._passed = report.passed and not self._failed
        if report.passed and (values := self.replayer.tape.not_compared()):
            from tracebus.analysis import describe_not_compared

            # On the report, which also travels from a worker of xdist. A warning could be an error.
            setattr(report, _NOT_COMPARED, "\n".join(describe_not_compared(values)))
        if report.failed:
            report.sections.append(
                ("tracebus", f"See the run: tracebus show --dir {self._scratch}")
            )

    def close(self) -> None:
        from tracebus.concurrency import block
        from tracebus.replayer import describe_unused

        del self._item.stash[_take_key]
        block(self.replayer.close(None))
        if not self._passed:
            return
        self.replayer.conclude(None)
        if self._recording:
            shutil.rmtree(self._folder, ignore_errors=True)
            shutil.copytree(self._scratch, self._folder, ignore=shutil.ignore_patterns("*.log"))
        shutil.rmtree(self._scratch)
        # pytest shows no log of a test that passes.
        unused = self.replayer.unused
        for text in self.replayer.drifts + ([describe_unused(unused)] if unused else []):
            warnings.warn(pytest.PytestWarning(text), stacklevel=1)
