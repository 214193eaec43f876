"""Loading a bundle, once for as long as its files stay the same."""

import json
import os
import re
from collections.abc import Iterator

from .._files import reason
from .._values import MAX_DEPTH, NotJSON, admit
from . import model
from .checks import check_bundle
from .fields import Fields, Findings
from .model import ValuePath
from .node_file import parse_node
from .source import Source, as_text, is_stray

_MAX_CACHED = 64
_cache: dict[str, model.Bundle] = {}


class InvalidBundle(RuntimeError):
    """Its message lists every error, then every warning."""

    def __init__(self, message: str, unreadable: bool = False) -> None:
        super().__init__(message)
        self.unreadable = unreadable


def cached_bundle(path: str | os.PathLike[str]) -> model.Bundle | None:
    """Return the bundle as last loaded, unless its files may have changed since."""
    bundle = _cache.get(os.path.abspath(path))
    return bundle if bundle and bundle.source.unchanged() else None


def load_bundle(path: str | os.PathLike[str]) -> model.Bundle:
    """Read and check the bundle in the folder *path*, or raise `InvalidBundle`."""
    source, findings = Source(os.path.abspath(path)), Findings()
    if not source.exists("manifest.json"):
        raise InvalidBundle(
            f"{os.fspath(path)!r} is not a bundle: a folder with manifest.json in it was not "
            "found there. Give the path of the bundle's folder.",
            unreadable=True,
        )
    bundle = _Loader(source, findings).load()
    if findings.errors:
        raise _invalid(findings.errors, findings.warnings, findings.unreadable)
    bundle.warnings, bundle.mistakes = findings.warnings, findings.mistakes
    bundle.models = [(n, node.model) for n, node in bundle.nodes_from(bundle.entry) if node.model]
    if len(_cache) >= _MAX_CACHED:
        _cache.clear()
    _cache[source.root] = bundle
    return bundle


def validate_bundle(path: str | os.PathLike[str], *, strict: bool) -> model.Bundle:
    """Like `load_bundle`, but a mistake is an error too, and if *strict* so is any warning."""
    bundle = load_bundle(path)
    refuse_warnings(bundle.warnings, bundle.warnings if strict else bundle.mistakes)
    return bundle


def refuse_warnings(warnings: list[str], as_errors: list[str]) -> None:
    if as_errors:
        raise _invalid(as_errors, [warning for warning in warnings if warning not in as_errors])


def _invalid(errors: list[str], warnings: list[str], unreadable: bool = False) -> InvalidBundle:
    listed = "\n  - ".join([f"{len(errors)} validation error(s):", *errors])
    return InvalidBundle(listed + "".join(f"\nwarning: {each}" for each in warnings), unreadable)


class _Loader:
    def __init__(self, source: Source, findings: Findings) -> None:
        self._source = source
        self._findings = findings
        self._bundle = model.Bundle(source)

    def load(self) -> model.Bundle:
        bundle = self._bundle
        for manifest in self._open("manifest.json"):
            bundle.name = manifest.text("name")
            bundle.version = manifest.text("bundle_version")
            bundle.entry = manifest.text("entry")
            bundle.tools_required = manifest.texts("tools_required")
            manifest.text("runtime_version")
        for ref, fields in self._versions("flows", "flow.json"):
            bundle.flows[ref] = _parse_flow(fields, ref)
        for ref, fields in self._versions("nodes", "node.json"):
            bundle.nodes[ref] = parse_node(fields, ref, self._source)
        for ref, fields in self._versions("tools", "signature.json"):
            bundle.signatures[ref] = model.Signature(
                fields.text("description"),
                admit(fields.get("input_schema", dict) or {}),
                max(fields.get("timeout_seconds", int) or 0, 0),
                admit(fields.get("output_schema", dict) or {}),
            )
        for flow in bundle.flows.values():
            flow.nodes = {n: bundle.nodes[r] for n, r in flow.refs.items() if r in bundle.nodes}
            flow.successors = dict(flow.edges)
        check_bundle(bundle, self._findings)
        return bundle

    def _versions(self, top: str, file_name: str) -> Iterator[tuple[str, Fields]]:
        for name in self._folders(top):
            for version in self._folders(f"{top}/{name}"):
                file = f"{top}/{name}/{version}/{file_name}"
                # A folder without the file is a mistake only if it was meant as a version.
                meant = re.fullmatch(r"[vV]?[0-9.]+", version) and not is_stray(name)
                if meant or self._source.exists(file):
                    for fields in self._open(file):
                        yield f"{name}@{version}", fields

    def _folders(self, path: str) -> list[str]:
        try:
            return [e.name for e in self._source.entries(path) if e.is_dir() and e.name[0] != "."]
        except (OSError, ValueError) as error:
            self._findings.warnings.append(f"{path}: is skipped: {reason(error)}.")
            return []

    def _open(self, file: str) -> Iterator[Fields]:
        """Yield the object in *file*, or note why there is none."""
        try:
            data = json.loads(as_text(self._source.read(file), file, self._findings.warnings))
            admit(data)
            problem = "" if isinstance(data, dict | None) else "it must hold a JSON object"
        except json.JSONDecodeError as error:
            problem = f"it is not JSON, which has no comments or trailing commas: {error}"
        except RecursionError:
            problem = f"nesting is deeper than {MAX_DEPTH} levels"
        except (OSError, ValueError, NotJSON) as error:
            problem = reason(error)
        if problem:
            self._findings.errors.append(f"{file}: cannot be read: {problem}.")
            self._findings.unreadable = True
            self._bundle.unread.add(file)
            return
        fields = Fields(data or {}, file, self._findings)
        yield fields
        fields.text("description")
        fields.allow("name", "version")
        fields.warn_of_unread_keys()


def _parse_flow(fields: Fields, ref: str) -> model.Flow:
    return model.Flow(
        ref=ref,
        file=fields.file,
        entry=fields.text("entry"),
        refs=fields.texts_by_name("nodes"),
        edges=[(edge.text("from"), edge.text("to")) for edge in fields.children("edges")],
        input_types={name: _input_type(item) for name, item in fields.children_by_name("inputs")},
        outputs={name: _output_paths(item) for name, item in fields.children_by_name("outputs")},
    )


def _input_type(fields: Fields) -> str:
    fields.allow("items", "properties")
    return fields.text("type")


def _output_paths(fields: Fields) -> list[ValuePath]:
    single, several = fields.text("from"), fields.texts("from_any")
    fields.allow("type")
    if bool(single) == bool(several):
        fields.error("", 'needs exactly one of "from" and a "from_any" that is not empty.')
    return [ValuePath(text) for text in several or ([single] if single else [])]
