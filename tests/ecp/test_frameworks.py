import os
import subprocess
from pathlib import Path

import ecp_environments
import pytest
from ecp_clients import installed

CHECKS = Path(__file__).with_name("frameworks")


@pytest.mark.timeout(600)
def test_adaptors_against_the_real_frameworks(tmp_path):
    """The checks in frameworks/ pass, in the one environment that has all four."""
    options = ["-q", f"--confcutdir={CHECKS.parents[1]}", f"--basetemp={tmp_path / 'checks'}"]
    done = subprocess.run(
        [installed("frameworks"), "-m", "pytest", *options, CHECKS],
        env=os.environ | ecp_environments.OFFLINE,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
