"""Finding the JSON object in a model's answer, and checking it."""

import itertools
import re
from typing import Any

from .._failure import Failure
from .._values import Object, parse_object

_FENCES = (re.compile(r"```json\s(.*?)```", re.DOTALL), re.compile(r"```\w*(.*?)```", re.DOTALL))
_SCHEMA_KEYS = {
    "properties", "type", "required", "$schema", "$defs", "definitions", "additionalProperties",
    "description", "title",
}  # fmt: skip
_MAX_PROBLEMS = 5


def find_object(answer: str) -> Object | None:
    """Return the object that is the answer, or is in a code fence or between its outer braces."""
    fenced = (match[1] for fence in _FENCES if (match := fence.search(answer)))
    braced = answer[answer.find("{") : answer.rfind("}") + 1]
    objects = map(parse_object, itertools.chain([answer], fenced, [braced]))
    return next((found for found in objects if found is not None), None)


def unwrap(output: Object, schema: Object) -> Object:
    """Remove the wrapper from an answer that imitates the schema's own shape."""
    declared, inner = schema.get("properties"), output.get("properties")
    if not isinstance(declared, dict) or "properties" in declared:
        return output
    return inner if isinstance(inner, dict) and output.keys() <= _SCHEMA_KEYS else output


def schema_problems(output: Object, validator: Any) -> str:
    """Say how *output* departs from its schema; nothing if it does not."""
    from referencing.exceptions import Unresolvable

    try:
        errors = list(itertools.islice(validator.iter_errors(output), _MAX_PROBLEMS))
    except Unresolvable as error:
        raise Failure(f"output_schema: $ref {error.ref!r} is not within the schema") from None
    except RecursionError:
        raise Failure("output_schema: a $ref leads back to itself without end") from None
    return "; ".join(f"{error.json_path}: {error.message[:300]}" for error in errors)
