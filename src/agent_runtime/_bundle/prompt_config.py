"""Parsing the settings of nodes that ask a model."""

import re
from dataclasses import dataclass
from typing import Any

from .._failure import nearest
from .._files import reason
from .._providers.exchange import ModelSettings
from .._providers.families import OPENAI_NEVER_REASONS
from .._values import Object
from . import model
from .fields import Fields
from .model import Template
from .source import Source, as_text

# Every provider is listed.
_HOSTED_TOOLS = {
    "anthropic": ("web_search", "code_execution", "bash", "text_editor"),
    "openai": (),
    "gemini": ("code_execution", "google_search", "url_context"),
}
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_LONGEST_TOOL_NAME = 64
_ITEM_TYPES = ("text", "image", "image_sequence")
_LEAST_ANTHROPIC_BUDGET = 1024
_NEAR_PLACEHOLDER = re.compile(r"\{\{\s*[\w$]+\s*[.|\[-][^{}]{0,80}\}\}")


@dataclass
class NodeContext:
    """What a node's `config` can refer to."""

    source: Source
    folder: str
    bindings: dict[str, model.Binding]
    output_schema: Object

    def template(self, text: str, fields: Fields, key: str) -> Template:
        template = Template(text)
        for problem in template.problems(self.bindings):
            fields.warn(key, problem)
        if near := _NEAR_PLACEHOLDER.search(text):
            fields.warn(key, f"{near[0]!r} stays as written: a placeholder is one input's name.")
        return template

    def read(self, path: str, fields: Fields, key: str) -> str:
        try:
            return as_text(self.source.read(path), path, fields.findings.warnings)
        except (OSError, ValueError) as error:
            fields.error(key, f"cannot read {path}: {reason(error)}.")
        return ""


def parse_model(fields: Fields, temperature: float | None, max_tokens: int) -> ModelSettings:
    name = fields.text("model", required=True)
    provider, _, model_id = name.partition("/") if "/" in name else ("anthropic", "", name)
    if provider not in _HOSTED_TOOLS:
        fields.error("model", f"unknown provider {provider!r}.{nearest(provider, _HOSTED_TOOLS)}")
    effort = fields.text("reasoning_effort") or None
    if effort and effort not in _EFFORTS:
        fields.error("reasoning_effort", f"{effort!r} is not known.{nearest(effort, _EFFORTS)}")
    elif effort and provider == "openai" and OPENAI_NEVER_REASONS.match(model_id):
        fields.warn("reasoning_effort", f"is not sent, since {model_id} takes none.")
    budget = fields.at_least("thinking_budget", 0)
    if provider == "anthropic" and budget and not _LEAST_ANTHROPIC_BUDGET <= budget < max_tokens:
        fields.error(
            "thinking_budget",
            f"must be 0, or at least {_LEAST_ANTHROPIC_BUDGET} and below max_tokens "
            f"({max_tokens}), not {budget}.",
        )
    return ModelSettings(name, provider, model_id, max_tokens, temperature, budget, effort)


def parse_prompt(fields: Fields, node: NodeContext) -> model.Prompt:
    temperature = fields.get("temperature", float)
    settings = parse_model(fields, temperature, fields.at_least("max_tokens", 1) or 16000)
    turns = [_turn(item, node) for item in fields.children("messages")] or None
    fields.allow("user")
    user = Template("") if turns else _text_or_file(fields, "user", node)
    if not turns and not user.text:
        fields.error("user", "there is no user text. Set it, or add a user.prompt file.")
    tools, hosted = _tools(fields, settings.provider)
    return model.Prompt(
        model=settings,
        system=_text_or_file(fields, "system", node),
        user=user,
        turns=turns,
        tools=tools,
        hosted_tools=hosted,
        max_tool_iterations=fields.at_least("max_tool_iterations", 1) or 10,
        schema=node.output_schema,
        validator=_validator(node.output_schema, fields) if node.output_schema else None,
    )


def _text_or_file(fields: Fields, key: str, node: NodeContext) -> Template:
    file = f"{node.folder}/{key}.prompt"
    from_file = not fields.has(key) and node.source.exists(file)
    return node.template(
        node.read(file, fields, key) if from_file else fields.text(key), fields, key
    )


def _turn(fields: Fields, node: NodeContext) -> model.PromptTurn:
    role = fields.text("role")
    if role.lower() not in ("user", "assistant"):
        fields.error("role", f'must be "user" or "assistant", not {role!r}.')
    if isinstance(fields.raw("content"), list):
        return model.PromptTurn(
            role.lower(), [_item(item, node) for item in fields.children("content")]
        )
    return model.PromptTurn(role.lower(), node.template(fields.text("content"), fields, "content"))


def _item(fields: Fields, node: NodeContext) -> Template | model.Attachment:
    kind = fields.text("type")
    if kind not in _ITEM_TYPES:
        fields.error("type", f"unknown content type {kind!r}.{nearest(kind, _ITEM_TYPES)}")
    if kind not in ("image", "image_sequence"):
        return node.template(fields.text("value"), fields, "value")
    name = fields.text("input")
    if name not in node.bindings:
        hint = nearest(name, node.bindings)
        fields.error("input", f"{name!r} is not one of the node's inputs.{hint}")
    if kind == "image":
        return model.Attachment(name)
    label = fields.text("label")
    return model.Attachment(
        name, True, Template(label) if label else None, fields.text("image_key")
    )


def _tools(fields: Fields, provider: str) -> tuple[dict[str, str], list[str]]:
    tools: dict[str, str] = {}
    hosted = []
    offered = [f"{provider}:{name}" for name in _HOSTED_TOOLS.get(provider, ())]
    for ref in dict.fromkeys(fields.texts("tools")):
        if model.is_hosted(ref):
            hosted.append(ref)
            if ref not in offered:
                hint = nearest(ref, offered)
                fields.error("tools", f"{ref!r} is not a hosted tool of {provider}.{hint}")
            continue
        safe_name = re.sub(r"[^A-Za-z0-9_-]", "_", ref.replace("@", "__"))
        if len(safe_name) > _LONGEST_TOOL_NAME or not re.match(r"[A-Za-z_]", safe_name):
            fields.mistake(
                "tools",
                f"the model would see {ref!r} as {safe_name!r}, but a name must start with a "
                f"letter or _ and have at most {_LONGEST_TOOL_NAME} characters. Rename the tool.",
            )
        if tools.setdefault(safe_name, ref) != ref:
            fields.error(
                "tools",
                f"the model would see both {tools[safe_name]!r} and {ref!r} as {safe_name!r}. "
                "Rename one.",
            )
    return tools, hosted


def _validator(schema: Object, fields: Fields) -> Any:
    import jsonschema
    import referencing

    default = jsonschema.Draft202012Validator
    try:
        named = isinstance(schema.get("$schema"), str)
        kind = jsonschema.validators.validator_for(schema, default) if named else default
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        problem = f"{error.message} at {error.json_path}"
    except RecursionError:
        problem = "it is nested too deeply"
    else:
        if "object" in schema.get("type", "object"):
            # With an empty registry, a `$ref` can fetch neither a URL nor a file.
            return kind(schema, registry=referencing.Registry())
        problem = "a node's output is always an object"
    warning = f"{fields.file}: output_schema: answers are not checked against it: {problem}."
    fields.findings.warnings.append(warning)
    return None
