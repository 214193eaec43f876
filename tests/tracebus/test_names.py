"""The lazy front doors, `tracebus` and `acp`."""

import ast
from pathlib import Path

import pytest
from recorded import run_program

import acp
import tracebus


def test_type_checkers_see_the_names_that_python_does():
    tree = ast.parse(Path(tracebus.__file__).read_text(encoding="utf-8"))
    (for_types,) = [node.body for node in tree.body if isinstance(node, ast.If)]
    exported = {alias.asname: node.module for node in for_types for alias in node.names}
    assert exported == {name: f"tracebus.{room}" for name, room in tracebus._ROOM_OF.items()}


def test_acp_hands_on_the_very_same_objects():
    assert all(getattr(acp, name) is getattr(tracebus, name) for name in acp.__all__)


@pytest.mark.parametrize("module", [acp, tracebus])
def test_dir_lists_every_name_and_a_misspelt_one_is_missing(module):
    assert set(module.__all__) <= set(dir(module))
    with pytest.raises(AttributeError, match=f"'{module.__name__}' has no attribute 'sesion'"):
        _ = module.sesion


@pytest.mark.parametrize(
    ("use", "loaded"),
    [
        ("import tracebus", []),
        ("from tracebus import Usage", ["events"]),
        ("import acp", ["events", "recorder"]),
        ("from acp import replay", ["events", "recorder", "replayer"]),
    ],
)
def test_a_name_loads_only_what_it_needs(use, loaded):
    rooms = ["events", "recorder", "replayer"]
    report = f"print([room for room in {rooms} if 'tracebus.' + room in sys.modules])"
    assert run_program(f"import sys; {use}; {report}").stdout == f"{loaded}\n"
