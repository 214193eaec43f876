"""A program written against a release keeps working, so nothing in public_api.txt may go."""

import re
import sys
from pathlib import Path

from recorded import run_command

HERE = Path(__file__).parent


def test_the_public_api_is_the_pinned_one():
    pinned = set((HERE / "public_api.txt").read_text(encoding="utf-8").splitlines())
    current = set(run_command([sys.executable, HERE / "public_api.py"]).stdout.splitlines())
    # A parameter that was required may gain a default.
    without_defaults = {re.sub(r"=.*\)$", ")", line) for line in current}
    assert sorted(pinned - current - without_defaults) == [], "these are promised, and must stay"
    assert sorted(current - pinned) == [], "add these to public_api.txt if they are meant to last"
