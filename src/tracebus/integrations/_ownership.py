"""Whose code a module is: the program's own, ours, or that of a library."""

import os
import sys
from functools import cache

_OUR_PACKAGES = ("tracebus", "acp", "ecp", "agent_runtime")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in _OUR_PACKAGES


@cache
def is_programs_own(module: str) -> bool:
    if module in sys.builtin_module_names:
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return not (file.startswith(_STANDARD_LIBRARY) or "-packages" in file)
