"""What the real services answer with status 400, by the models' real names."""

import re

NEWEST_GPT = ("gpt-5.4", "gpt-5.5")
OPENAI_REASONING = ("gpt-5", "o3-mini", "o4-mini", "ft:o4-mini", "my-azure-deployment")
CURRENT_CLAUDE = ("claude-opus-4-7", "claude-sonnet-5", "claude-fable", "my-gateway-alias")


def refusal(form, path, model, body):
    """Return the service's message, or None if it takes the request."""
    rules = {"openai": chat, "responses": responses, "anthropic": anthropic, "gemini": gemini}
    return next(rules[form](path, model or "", body), None)


def chat(path, model, body):
    if (
        model.startswith(NEWEST_GPT)
        and body.get("tools")
        and body.get("reasoning_effort") != "none"
    ):
        yield (
            f"Function tools with reasoning_effort are not supported for {model} in "
            "/v1/chat/completions. Please use /v1/responses instead."
        )
    if model.startswith(OPENAI_REASONING) and "max_tokens" in body:
        yield (
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
        )
    if model.startswith(OPENAI_REASONING) and body.get("temperature", 1) != 1:
        yield "Unsupported value: 'temperature' does not support 0 with this model."
    if model.startswith(("gpt-4", "my-plain-deployment")) and "reasoning_effort" in body:
        yield "Unrecognized request argument supplied: reasoning_effort"
    if any(len(tool["function"]["name"]) > 64 for tool in body.get("tools", [])):
        yield "Invalid 'tools[0].function.name': string too long."
    for turn in body.get("messages", []):
        thinks = model.startswith("deepseek-reasoner")
        if thinks and turn.get("tool_calls") and "reasoning_content" not in turn:
            yield "Missing `reasoning_content` field in the assistant message."


def responses(path, model, body):
    items = body["input"] if isinstance(body.get("input"), list) else []
    thoughts = [item for item in items if item.get("type") == "reasoning"]
    if body.get("store") is False and not all(item.get("encrypted_content") for item in thoughts):
        yield "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false."
    if not thoughts and any(item.get("id", "").startswith("fc_") for item in items):
        yield "Item of type 'function_call' was provided without its required 'reasoning' item."
    if model.startswith(OPENAI_REASONING) and "temperature" in body:
        yield "Unsupported parameter: 'temperature' is not supported with this model."


def anthropic(path, model, body):
    thinking = body.get("thinking", {}).get("type")
    if model.startswith(CURRENT_CLAUDE) and thinking == "enabled":
        yield '"thinking.type.enabled" is not supported for this model.'
    if model.startswith(CURRENT_CLAUDE) and "temperature" in body:
        yield "`temperature` is deprecated for this model."
    if model.startswith("claude-fable") and thinking == "disabled":
        yield '"thinking.type.disabled" is not supported for this model.'
    if model.startswith("claude-haiku-4-5") and thinking == "adaptive":
        yield "adaptive thinking is not supported on this model"
    for turn in body.get("messages", []):
        blocks = turn["content"] if isinstance(turn["content"], list) else []
        if any(block["type"] == "container" for block in blocks):
            yield "Input tag 'container' does not match any of the expected tags."


def gemini(path, model, body):
    if model.endswith("-latest") and not path.startswith("/v1beta/"):
        yield f"models/{model} is not found for API version v1."
    config = body.get("generationConfig", {}).get("thinkingConfig", {})
    thinking = {key.replace("_", "").lower() for key in config}
    if {"thinkingbudget", "thinkinglevel"} <= thinking:
        yield "You can only set only one of thinking budget and thinking level."
    if model.startswith("gemini-2") and "thinkinglevel" in thinking:
        yield "Thinking level is not supported for this model."
    tools = body.get("tools", [])
    own = [each for tool in tools for each in tool.get("functionDeclarations", [])]
    mixed = own and any("functionDeclarations" not in tool for tool in tools)
    allowed = body.get("toolConfig", {}).get("includeServerSideToolInvocations")
    if mixed and model.startswith("gemini-3") and not allowed:
        yield "Please enable tool_config.include_server_side_tool_invocations."
    if not all(re.match(r"[A-Za-z_]", each["name"]) for each in own):
        yield "Invalid function name. Must start with a letter or an underscore."
