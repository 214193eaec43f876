"""Reusing the outputs of prompt and router nodes.

Fingerprints are the Go binary's, so pools can be shared. They differ only for a node that
depends on something which that binary overlooks, and where it would replay a stale answer.
"""

import hashlib
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from tracebus.concurrency import run_in_thread

from .._bundle import model
from .._failure import Failure
from .._files import reason
from .._types import PriorOutputs
from .._values import FileValue, NotJSON, Object, admit, compact_json, export, is_number
from .scope import load_file

MAX_BANKED_BYTES = 1 << 20
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


class Pool:
    def __init__(self, prior: PriorOutputs, advisory_inputs: Sequence[str]) -> None:
        self._prior = prior
        self._banked: dict[str, Object] = {}  # By this run; `prior.banked` may hold others'.
        self._advisory = tuple(f"$.inputs.{k}{after}" for k in advisory_inputs for after in ".[")

    def find(self, fingerprint: str, node: model.Node) -> tuple[Object, str] | None:
        """Return a stored output and its router target. A malformed entry is a miss."""
        try:
            entry = admit(self._banked.get(fingerprint, self._prior.entries.get(fingerprint)))
        except NotJSON:
            return None
        if not isinstance(entry, dict):
            return None
        if node.type != "router":
            return entry, ""
        goto = entry.pop("_goto", None)
        return (entry, goto) if isinstance(goto, str) else None

    def bank(self, fingerprint: str, output: Object, goto: str) -> None:
        entry = {**output, "_goto": goto} if goto else output
        if len(_go_json(entry)) <= MAX_BANKED_BYTES:
            self._banked[fingerprint] = entry
            self._prior.banked[fingerprint] = export(entry)

    async def fingerprint(self, bundle: model.Bundle, node: model.Node, values: Object) -> str:
        if node.assets is None:
            node.assets = await run_in_thread(_asset_digests, bundle, node)
        counted = {
            name: value
            for name, value in values.items()
            if not f"{node.bindings[name].path.text}.".startswith(self._advisory)
        }
        recipe = {
            "assets": node.assets,
            "inputs": _canonical(counted),
            "node_def": bundle.source.digest(node.file),
            "node_ref": node.ref,
            "v": 1,
        }
        images = [await load_file(path, "an image") for path in _image_paths(node, counted)]
        if images:
            recipe["images"] = _canonical(images)
        return hashlib.sha256(_go_json(recipe)).hexdigest()


def _asset_digests(bundle: model.Bundle, node: model.Node) -> dict[str, str]:
    decision = node.config.decide_with if isinstance(node.config, model.Router) else None
    file = decision.prompt_file if decision else ""
    try:
        assets = bundle.source.digests(node.folder)
        if file and file.removeprefix(f"{node.folder}/") not in assets:
            assets[f"/{file}"] = bundle.source.digest(file)
    except (OSError, ValueError) as error:
        raise Failure(f"cannot read the files of {node.folder}: {reason(error)}") from None
    assets.pop("node.json", None)
    return assets


def _image_paths(node: model.Node, values: Object) -> Iterator[Any]:
    """Yield the paths that the node would load through `image_key`."""
    turns = node.config.turns if isinstance(node.config, model.Prompt) else None
    for turn in turns or []:
        for item in turn.content if isinstance(turn.content, list) else []:
            if isinstance(item, model.Attachment) and item.image_key:
                elements = values.get(item.binding)
                for element in elements if isinstance(elements, list) else []:
                    if isinstance(element, dict):
                        yield element.get(item.image_key)


def _go_json(value: Any) -> bytes:
    return compact_json(value).translate(_GO_ESCAPES).encode(errors="surrogatepass")


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, FileValue):
        digest = hashlib.sha256(value.data).hexdigest()
        return {"__file": digest, "media_type": value.media_type, "name": value.name}
    return {"__n": _number_text(value)} if is_number(value) else value


def _number_text(number: float) -> str:
    """Write a number as Go's shortest `%g` does, except for whole ones below 1e15."""
    exact = Decimal(repr(number))
    if -4 <= exact.adjusted() < (15 if isinstance(number, int) else 6):
        return format(exact, "f")
    mantissa = format(exact, "e").partition("e")[0]
    shortest = mantissa.rstrip("0").rstrip(".") if "." in mantissa else mantissa
    return f"{shortest}e{exact.adjusted():+03d}"
