"""What a test does when a program that it needs is missing."""

import os

import pytest


def require(present, reason):
    """Skip the test unless *present*; in CI, fail it."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
