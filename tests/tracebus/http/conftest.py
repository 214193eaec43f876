import pytest
from wire_server import WireServer

import tracebus


@pytest.fixture
def server():
    with WireServer() as server:
        yield server


@pytest.fixture
def instrumented():
    tracebus.instrument()
    yield
    tracebus.uninstrument()
