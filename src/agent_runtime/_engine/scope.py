"""What a node's paths can see."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tracebus.concurrency import run_in_thread

from .._bundle.model import Binding, Flow, ValuePath
from .._failure import Failure, nearest, within
from .._files import read_file_value
from .._values import FileValue, Object, kind_of


class FlowScope(Struct):
    flow: Flow
    inputs: Object
    outputs: Object = {}  # By local name.
    variables: Object = {}  # The current items of the maps and loops around.
    subflow_depth: int = 0

    def private(self) -> "FlowScope":
        """Return a scope whose outputs this one does not see."""
        return replace(self, outputs=self.outputs.copy())

    def resolve(self, path: ValuePath) -> Any:
        root, keys = path.root, path.keys
        value: Any
        if root == "inputs" and keys:
            value = self.inputs
        elif root in self.variables:
            value = self.variables[root]
        elif root is not None and keys[:1] == ("output",):
            if root not in self.outputs:
                return None
            value, keys = self.outputs[root], keys[1:]
        else:
            raise Failure(
                f"path {path.text!r} is none of $.inputs.NAME, $.NODE.output and $.ITEM, "
                "where ITEM is the 'as' of a map or loop that is running"
            )
        for key in keys:
            if type(value) is not dict:
                raise Failure(f"path {path.text!r}: {kind_of(value)} has no key {key!r}")
            if key not in value:
                hint = nearest(key, value) if len(value) < 100 else ""
                raise Failure(f"path {path.text!r}: key {key!r} not found.{hint}")
            value = value[key]
        return value

    def result(self) -> Object:
        """Return the flow's declared outputs."""
        result = {}
        for name, paths in self.flow.outputs.items():
            with within(f"output {name!r}"):
                values = map(self.resolve, paths)
                result[name] = next((value for value in values if value is not None), None)
        return result

    def preview(self, bindings: dict[str, Binding]) -> Object:
        """Return the bindings that resolve, for an event. No file is read."""
        shown = {}
        for name, binding in bindings.items():
            try:
                value = self.resolve(binding.path)
            except Failure:
                continue
            if binding.type == "file_path" and not isinstance(value, FileValue):
                value = {"type": "file", "path": value}
            elif binding.type == "file_path_array":
                value = {"type": "file_array", "paths": value}
            shown[name] = value
        return shown


async def load_files(binding: Binding, value: Any) -> Any:
    """Turn the value of a `file_path` or `file_path_array` binding into file values."""
    if value is None and binding.optional:
        return None
    if binding.type == "file_path":
        return await load_file(value, "a file_path")
    if not isinstance(value, list):
        raise Failure(f"a file_path_array must be an array, not {kind_of(value)}")
    return [await load_file(item, "an item of a file_path_array") for item in value]


async def load_file(path: Any, what: str) -> FileValue:
    if isinstance(path, FileValue):
        return path
    if not (isinstance(path, str) and path):
        found = "an empty string" if path == "" else kind_of(path)
        raise Failure(f"{what} must be the path of a file, not {found}")
    return await run_in_thread(read_file_value, path)
