"""The environment variables that a replay needs on a machine where they are not set.

Of a credential only the name is stored, and a replay sets a placeholder. The settings that tell a
model client where to ask are stored with their values. A trace is data, so a replay takes no other
name from it.
"""

import os
import re
from collections.abc import Mapping

from tracebus.values import PLACEHOLDER_KEY, Masking, freeze_text

_CREDENTIAL = re.compile(r"\w*(API_?KEY|_KEY|_KEY_ID|_TOKEN|_SECRET|_PASSWORD)", re.ASCII)
_CLIENT_SETTING = re.compile(
    r"(OPENAI|AZURE|ANTHROPIC|GOOGLE|GEMINI|AWS|OLLAMA|MISTRAL|GROQ|COHERE|OPENROUTER|DEEPSEEK)_\w*"
    r"(BASE_URL|API_BASE|ENDPOINT|ENDPOINT_URL\w*|HOST|REGION|LOCATION|API_VERSION|MODEL|"
    r"MODEL_NAME|DEPLOYMENT|DEPLOYMENT_NAME|USE_VERTEXAI|CLOUD_PROJECT)",
    re.ASCII,
)


def variables_to_store(masking: Masking) -> dict[str, str | None]:
    stored: dict[str, str | None] = {}
    for name, value in os.environ.copy().items():
        if value and _CREDENTIAL.fullmatch(name):
            stored[name] = None
        elif _CLIENT_SETTING.fullmatch(name):
            stored[name] = freeze_text(value, masking)
    return stored


def variables_for_replay(stored: Mapping[str, str | None]) -> dict[str, str]:
    """Only for a replay in which no call runs for real."""
    placeholders = {name: PLACEHOLDER_KEY for name in stored if _CREDENTIAL.fullmatch(name)}
    settings = {
        name: value for name, value in stored.items() if value and _CLIENT_SETTING.fullmatch(name)
    }
    return placeholders | settings
