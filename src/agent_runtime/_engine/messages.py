"""The turns that a node sends to its model, and the JSON object in the answer."""

import itertools
import re

from .._bundle.model import Attachment, PromptTurn, Template
from .._failure import Failure, within
from .._providers.exchange import Block, Message
from .._values import FileValue, Object, kind_of, parse_object
from .scope import load_file

_FENCES = (re.compile(r"```json\s(.*?)```", re.DOTALL), re.compile(r"```\w*(.*?)```", re.DOTALL))


def user_turn(text: str, values: Object) -> Message:
    """Return *text* followed by every bound file, in the order of the bindings' names."""
    files = [
        _file_block(item)
        for value in values.values()
        for item in (value if isinstance(value, list) else [value])
        if isinstance(item, FileValue)
    ]
    return Message("user", [Block("text", text), *files] if files else text)


async def render_turn(turn: PromptTurn, values: Object) -> Message:
    if isinstance(turn.content, Template):
        return Message(turn.role, turn.content.render(values))
    blocks = []
    for item in turn.content:
        if isinstance(item, Template):
            blocks.append(Block("text", item.render(values)))
            continue
        with within(f"input {item.binding!r}"):
            blocks += await _attach(item, values)
    return Message(turn.role, blocks)


async def _attach(item: Attachment, values: Object) -> list[Block]:
    value = values[item.binding]
    if not item.sequence:
        if not isinstance(value, FileValue):
            raise Failure(f'an image must be a file, not {kind_of(value)}. Bind it as "file_path"')
        return [_file_block(value)]
    if not isinstance(value, list):
        raise Failure(f"an image_sequence must be an array, not {kind_of(value)}")
    blocks = []
    for element in value:
        if isinstance(element, FileValue):
            file, names = element, {"name": element.name}
        elif isinstance(element, dict) and item.image_key:
            file = await load_file(element.get(item.image_key), f"image_key {item.image_key!r}")
            names = element
        else:
            raise Failure("an image_sequence needs files, or objects and an image_key")
        if item.label:
            blocks.append(Block("text", item.label.render({**values, **names})))
        blocks.append(_file_block(file))
    return blocks


def _file_block(file: FileValue) -> Block:
    kind = "image" if file.media_type.startswith("image/") else "document"
    return Block(kind, data=file.data, media_type=file.media_type)


def find_object(answer: str) -> Object | None:
    """Return the object that is the answer, or is in a code fence or between its outer braces."""
    fenced = (match[1] for fence in _FENCES if (match := fence.search(answer)))
    braced = answer[answer.find("{") : answer.rfind("}") + 1]
    objects = map(parse_object, itertools.chain([answer], fenced, [braced]))
    return next((found for found in objects if found is not None), None)
