"""The recorded behaviour of the Go binary, on every way to run a bundle."""

import os
import subprocess
from pathlib import Path

import check
import pytest
from peer_environment import UPSTREAM_SDK, python_with

CASES = sorted(Path(check.__file__).with_name("cases").glob("*.json"))
every_case = pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)


def test_no_case_is_missing():
    assert len(CASES) == 104


@every_case
def test_in_process(case, model_server):
    assert check.run_case(case, model_server, None, record=False) == []


@every_case
def test_through_the_go_binary(case, model_server, go_binary):
    assert check.run_case(case, model_server, go_binary, record=False) == []


@every_case
def test_through_our_executable(case, model_server, warm):
    assert check.run_case(case, model_server, warm, record=False) == []


@pytest.mark.timeout(900)
@pytest.mark.skipif(not os.environ.get("TEST_UPSTREAM_SDK"), reason="slow: set TEST_UPSTREAM_SDK=1")
def test_the_upstream_sdk_accepts_our_executable(executable):
    command = [python_with("upstream-flows", UPSTREAM_SDK), check.__file__, "--binary", executable]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "104 passed, 0 failed\n"
