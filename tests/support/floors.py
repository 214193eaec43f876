"""Checks of the version ranges in pyproject.toml, which follow that file by themselves.

floors.py resolve       all the extras resolve together
floors.py pins FILE     writes the pins of a test environment that has each floor exactly
"""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
COMPILE = [Path(sys.executable).with_name("uv"), "pip", "compile", "--quiet", "--no-header"]


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def at_floor(requirement):
    if ">=" not in requirement:
        sys.exit(f"{requirement} has no floor in pyproject.toml. Give it one with >=.")
    return requirement.replace(">=", "==", 1)


def write_pins(path):
    """The dependencies and the extras that the tests import, at their floors, and the dev group."""
    project, dev = PYPROJECT["project"], PYPROJECT["dependency-groups"]["dev"]
    tested = set(map(name_of, dev))
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    floors = [*project["dependencies"], *(each for each in extras if name_of(each) in tested)]
    # uv keeps each pin that it finds in its output file, unless the floors rule it out.
    shutil.copyfile(ROOT / "constraints.txt", path)
    wanted = "\n".join([*map(at_floor, floors), *dev])
    command = [*COMPILE, "--python-version", "3.12", "--output-file", path, "-"]
    subprocess.run(command, input=wanted, text=True, stdout=subprocess.DEVNULL, check=True)


def resolve_all_extras():
    command = [*COMPILE, "--all-extras", ROOT / "pyproject.toml"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    {"resolve": resolve_all_extras, "pins": write_pins}[sys.argv[1]](*sys.argv[2:])
