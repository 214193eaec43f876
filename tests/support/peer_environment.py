"""Other projects' packages, each in an environment of its own under the ignored .cache/."""

import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache"
UPSTREAM_SDK = "lp-agent-runtime-sdk==0.1.17"


def python_with(name, *requirements):
    """Return the interpreter of the environment *name*, making it on first use."""
    folder = CACHE / f"env-{name}"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        uv = [Path(sys.executable).with_name("uv"), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", python, *requirements]
        subprocess.run([*uv, *install], check=True)
        ready.touch()
    return str(python)
