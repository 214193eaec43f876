"""Record what a framework returned once, and check an adaptor against that with no framework."""

from ecp.testing.fixtures import RecordedObject, rebuild, record
from ecp.testing.replay import (
    AdapterFixture,
    diff_expected,
    record_fixture,
    register_adapter,
    replay,
    result_to_dict,
)

__all__ = [
    "AdapterFixture",
    "RecordedObject",
    "diff_expected",
    "rebuild",
    "record",
    "record_fixture",
    "register_adapter",
    "replay",
    "result_to_dict",
]
