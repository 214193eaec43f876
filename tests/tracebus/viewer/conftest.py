import contextlib
from pathlib import Path

import pytest
from playwright.sync_api import expect
from requirements import require
from viewer_browser import CHROMIUM, chromium

from tracebus.store import load_run
from tracebus.viewer import html_report
from tracebus.viewer.app import create_app
from tracebus.web import BackgroundServer

# A wait ends as soon as it is met, so this only matters on a crowded machine.
expect.set_options(timeout=30_000)


# Not for the session: Playwright's loop would get in the way of other modules' async tests.
@pytest.fixture(scope="module")
def browser():
    require(CHROMIUM, "Chromium is missing: apt-get install chromium fonts-dejavu-core")
    with chromium() as launched:
        yield launched


@pytest.fixture
def serve():
    """Start a viewer on loopback, whatever `host` it is told that it has."""
    with contextlib.ExitStack() as stack:

        def start(directory="traces", port=0, **options):
            app = create_app(Path(directory), **options)
            return stack.enter_context(BackgroundServer(app, port=port))

        yield start


@pytest.fixture
def console():
    """What the page logged or threw. A test that expects an entry removes it."""
    entries = []
    yield entries
    assert entries == []


@pytest.fixture
def page(browser, serve, console):
    """It closes before the servers do, so it never sees them go."""
    viewport = {"width": 1360, "height": 800}
    with browser.new_context(viewport=viewport, timezone_id="UTC") as context:
        opened = context.new_page()
        opened.on("console", lambda message: console.append(message.text))
        opened.on("pageerror", lambda error: console.append(error.stack))
        yield opened


@pytest.fixture
def visit(page, serve):
    """Open a route of a viewer of ./traces."""
    server = serve()
    return lambda route="": page.goto(f"{server.url}/#/{route}")


@pytest.fixture(params=["served", "exported"])
def show(request, page, serve):
    """Open a run, or one of its steps. The page may ask for nothing from anywhere else."""
    report = Path("report.html").absolute()
    home = f"{serve().url}/" if request.param == "served" else report.as_uri()
    requested = []
    page.on("request", lambda sent: requested.append(sent.url))

    def open_run(run, step=None):
        if request.param == "exported":
            report.write_bytes(html_report(load_run(run.path)))
        page.goto(f"{home}#/runs/{run.id}" + (f"/steps/{step}" if step else ""))
        expect(page.get_by_role("treeitem").or_(page.locator(".empty")).first).to_be_visible()

    yield open_run
    assert [url for url in requested if not url.startswith((home, "data:"))] == []
