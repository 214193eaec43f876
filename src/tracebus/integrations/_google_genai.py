"""google-genai's automatic function calling.

The client puts a function's error into words for the model, so the step lies inside that.
"""

from typing import Any

from google.genai import _extra_utils

from tracebus.integrations._hooks import Patches
from tracebus.integrations._structure import Function, hooked_scope
from tracebus.integrations._tool_hooks import HookedCall


def install(patches: Patches) -> None:
    for name in ("invoke_function_from_dict_args", "invoke_function_from_dict_args_async"):
        patches.wrap(_extra_utils, name, _with_hooked_function)


def _with_hooked_function(invoke: Function) -> Function:
    def hooked(args: dict[str, Any], function_to_invoke: Function) -> Any:
        function = function_to_invoke
        if scope := hooked_scope():
            function = HookedCall(scope, function.__name__, args, function).body(function)
        return invoke(args, function)

    return hooked
