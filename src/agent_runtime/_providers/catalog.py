"""What is known of each provider without importing its client."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    key_variable: str
    client_module: str
    client_class: str  # Ours, which wraps the client.
    hosted_tools: tuple[str, ...] = ()


# A provider's name is also that of its module here, and of its extra.
PROVIDERS = {
    "anthropic": Provider(
        "ANTHROPIC_API_KEY",
        "anthropic",
        "AnthropicClient",
        (
            "anthropic:web_search",
            "anthropic:code_execution",
            "anthropic:bash",
            "anthropic:text_editor",
        ),
    ),
    "openai": Provider("OPENAI_API_KEY", "openai", "OpenAIClient"),
    "gemini": Provider(
        "GEMINI_API_KEY",
        "google.genai",
        "GeminiClient",
        ("gemini:code_execution", "gemini:google_search", "gemini:url_context"),
    ),
}
