"""Python runs this before the program, because `tracebus record` puts its folder on PYTHONPATH.

It may be any Python 3, with or without tracebus. The program must find all as it would have: this
folder leaves `sys.path`, and the `sitecustomize` that this one hides still runs.
"""

import os
import sys


def _leave_the_path() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]


def _run_the_hidden_one() -> None:
    this_module = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


def _start(scratch: str) -> None:
    already_loaded = set(sys.modules)
    try:
        from tracebus.programs import start_inside

        start_inside(scratch)
    except Exception as error:
        _go_unhooked(scratch, type(error).__name__ + ": " + str(error))
    _unload_namesakes(set(sys.modules) - already_loaded)


def _go_unhooked(scratch: str, why: str) -> None:
    """A recording goes on without this process. A replay must not, or its tools would run."""
    import json

    try:
        with open(os.path.join(scratch, "request.json")) as file:
            request = json.load(file)
        with open(os.path.join(scratch, "processes.jsonl"), "a") as file:
            file.write(json.dumps({"unhooked": sys.executable, "why": why}) + "\n")
    except OSError:  # The command has ended, and this process has outlived it.
        return
    if not request["allows_unhooked"]:
        os._exit(2)


def _unload_namesakes(loaded_by_us: "set[str]") -> None:
    """The program's own `secrets.py` or `queue.py` must win over the module that we imported."""
    script = sys.argv[0]
    folder = os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else os.curdir
    try:
        files = os.listdir(folder)
    except OSError:
        return
    for file in files:
        name, extension = os.path.splitext(file)
        if name not in loaded_by_us or name == "tracebus":
            continue
        if extension == ".py" or os.path.isfile(os.path.join(folder, file, "__init__.py")):
            for module in loaded_by_us:
                if module.partition(".")[0] == name:
                    sys.modules.pop(module, None)


_leave_the_path()
try:
    _run_the_hidden_one()
finally:
    if os.environ.get("TRACEBUS_LAUNCH"):
        _start(os.environ["TRACEBUS_LAUNCH"])
