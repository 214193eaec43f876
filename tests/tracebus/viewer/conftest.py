import contextlib
from pathlib import Path

import pytest
from playwright.sync_api import expect
from requirements import require
from viewer_browser import CHROMIUM, chromium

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
