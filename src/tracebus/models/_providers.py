"""Who serves a model, by the host that was asked. Names are OpenTelemetry's where it has one."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from tracebus.events import Usage
from tracebus.models._billing import billed

# A model is priced as one of theirs unless its usage names another provider.
_MAKERS = frozenset({None, "openai", "anthropic", "gcp.gemini"})
_LOOPBACK = r"(localhost|127\.0\.0\.1|::1|host\.docker\.internal)"
_BY_HOST = {
    r"api\.openai\.com": "openai",
    r"api\.anthropic\.com": "anthropic",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"[\w-]*aiplatform(\.\w+\.rep)?\.googleapis\.com": "gcp.vertex_ai",
    r"bedrock-[\w.-]+\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"(openai|cognitiveservices)\.azure\.com": "azure.ai.openai",
    r"ai\.azure\.com": "azure.ai.inference",
    r"api\.groq\.com": "groq",
    r"mistral\.ai": "mistral_ai",
    r"api\.deepseek\.com": "deepseek",
    r"api\.x\.ai": "x_ai",
    r"api\.perplexity\.ai": "perplexity",
    r"api\.cohere\.(ai|com)": "cohere",
    r"openrouter\.ai": "openrouter",
    r"api\.together\.(xyz|ai)": "together",
    r"api\.fireworks\.ai": "fireworks",
    r"api\.cerebras\.ai": "cerebras",
    r"api\.moonshot\.(ai|cn)": "moonshotai",
    r"api\.z\.ai": "zai",
    r"open\.bigmodel\.cn": "zhipuai",
    r"api\.minimaxi?\.(com|io)": "minimax",
    r"api\.novita\.ai": "novita",
    r"api\.voyageai\.com": "voyageai",
    r"inference\.baseten\.co": "baseten",
    r"ai\.cloud\.ovh\.net": "ovhcloud",
    r"router\.huggingface\.co": "huggingface",
    r"ollama\.com": "ollama_cloud",
}
_BY_MODEL = {
    r"openai/|gpt-|o\d": "openai",
    r"anthropic/|claude-": "anthropic",
    r"(models/)?gemini": "gcp.gemini",
}


def provider_at(url: str) -> str | None:
    """None for a host that says nothing, such as a company's own gateway."""
    try:
        parts = urlsplit(url)
        return _provider_of(parts.hostname or "", parts.port)
    except ValueError:
        return None


@lru_cache(maxsize=256)
def _provider_of(host: str, port: int | None) -> str | None:
    if port == 11434:
        return "ollama"
    if port == 1234 and re.fullmatch(_LOOPBACK, host):
        return "lm_studio"
    named = (name for domain, name in _BY_HOST.items() if re.search(rf"(^|\.){domain}$", host))
    return next(named, None)


def served_by(usage: Usage | None, provider: str | None) -> Usage | None:
    return usage if usage is None or provider in _MAKERS else billed(usage, provider=provider)


def maker_of(model: str) -> str | None:
    """The provider that a name such as ``claude-haiku-4-5`` or ``openai/o3`` points to."""
    return next((maker for name, maker in _BY_MODEL.items() if re.match(name, model)), None)
