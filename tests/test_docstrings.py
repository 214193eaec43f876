"""Every public function, class, method and property explains itself in `help()`."""

import dataclasses
import importlib
import inspect
import runpy
from functools import cached_property
from pathlib import Path

import pytest

PUBLIC_API = runpy.run_path(str(Path(__file__).parent / "promises" / "public_api.py"))


def has_docstring(value):
    """One of its own: neither inherited nor the signature that `dataclass` puts in its place."""
    text = vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__
    if text and dataclasses.is_dataclass(value) and text.startswith(f"{value.__name__}("):
        return False
    return bool(text and text.strip())


def undocumented(name, value, packages=PUBLIC_API["OURS"]):
    if (inspect.isclass(value) or inspect.isfunction(value)) and not has_docstring(value):
        yield name
    if not inspect.isclass(value):
        return
    # Bases first, so that an override takes the place of what it overrides.
    ours = [base for base in reversed(value.__mro__) if base.__module__.startswith(packages)]
    members = {key: member for base in ours for key, member in vars(base).items()}
    for key, member in members.items():
        member = getattr(member, "__func__", member)
        explains_itself = inspect.isfunction(member) or isinstance(
            member, property | cached_property
        )
        if explains_itself and not key.startswith("_") and not has_docstring(member):
            yield f"{name}.{key}"


@pytest.mark.parametrize("module_name", PUBLIC_API["MODULES"])
def test_every_public_name_has_a_docstring(module_name):
    module = importlib.import_module(module_name)

    assert module.__doc__
    assert [
        missing for name in module.__all__ for missing in undocumented(name, getattr(module, name))
    ] == []


def test_an_inherited_or_generated_docstring_does_not_count():
    class Base:
        """Documented."""

        def overridden(self):
            """Documented."""

        def inherited(self): ...

    @dataclasses.dataclass
    class Record(Base):
        size: int

        def overridden(self): ...

        @property
        def area(self): ...

        @classmethod
        def load(cls): ...

        def _private(self): ...

    assert sorted(undocumented("Record", Record, __name__)) == [
        "Record",
        "Record.area",
        "Record.inherited",
        "Record.load",
        "Record.overridden",
    ]
