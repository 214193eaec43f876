"""The one way to a model: the check for keys, the clients of a run, and retries."""

import importlib
import importlib.util
import logging
import random
import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import anyio

from tracebus.concurrency import run_in_thread
from tracebus.sinks import seconds_asked_for

from .._failure import Failure, describe
from .._types import MissingAPIKeyError
from .exchange import Complete, ModelReply, ModelRequest, ModelSettings, Refusal

# A provider's name is also that of its extra, and of its module here, which has a `connect`.
_CLIENT_MODULES = {"anthropic": "anthropic", "openai": "openai", "gemini": "google.genai"}
RETRY_SECONDS = (0.5, 2.0, 8.0, 20.0)
# A longer pause means that a quota is used up, which the caller should hear of.
MAX_RETRY_AFTER_SECONDS = 120.0
_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 529})

# Not the shared generator: the program may have seeded that.
_jitter = random.Random()
_log = logging.getLogger("agent_runtime")


def require_access(models: Sequence[tuple[str, ModelSettings]], env: Mapping[str, str]) -> None:
    """Refuse a run unless each of its models, given by node name, has a key and a client."""
    providers = sorted({settings.provider for _, settings in models})
    lacking = [name for name in providers if not env.get(_key_variable(name))]
    if lacking:
        lines = []
        for provider in lacking:
            users = sorted({f"{node} ({s.name})" for node, s in models if s.provider == provider})
            lines.append(f"{_key_variable(provider)} is needed by {', '.join(users)}.")
        detail = "\n".join([*lines, "Set each in the environment, or in Runtime(env=...)."])
        raise MissingAPIKeyError([_key_variable(name) for name in lacking], detail)
    if absent := [name for name in providers if not _installed(_CLIENT_MODULES[name])]:
        raise RuntimeError(
            f"This bundle uses models of {' and '.join(absent)}, whose client is not installed. "
            f'Run `pip install ".[{",".join(absent)}]"` in a clone of tracebus.'
        )


def _key_variable(provider: str) -> str:
    return f"{provider.upper()}_API_KEY"


def _installed(module: str) -> bool:
    try:
        return bool(sys.modules.get(module) or importlib.util.find_spec(module))
    except ModuleNotFoundError:
        return False


class Models:
    """The clients of one run. They belong to its loop, so they end with it."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._clients: dict[str, Complete] = {}
        self._connecting = anyio.Lock(fast_acquire=True)
        self._cleanup = AsyncExitStack()

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the model's reply, or raise `Failure` with the client's error as its cause."""
        provider, attempt = request.settings.provider, 0
        while True:
            try:
                async with self._connecting:
                    if provider not in self._clients:
                        # Importing a client takes up to two seconds, which no timeout waits for.
                        self._clients[provider] = await run_in_thread(self._connect, provider)
                return await self._clients[provider](request)
            except Refusal as refusal:
                pause = _pause_after(refusal, attempt)
                if pause is None:
                    raise Failure(str(refusal)) from refusal.__cause__
                problem = f"status {refusal.status}" if refusal.status else "connection"
            except Failure:
                raise
            except Exception as error:  # A reply that the client cannot read, say.
                raise Failure(describe(error)) from error
            note = "provider %s: transient error (%s); retrying in %.1f s"
            _log.warning(note, provider, problem, pause)
            if request.listener:
                request.listener.restart()
            await anyio.sleep(pause)
            attempt += 1

    async def aclose(self) -> None:
        if self._clients:
            with anyio.CancelScope(shield=True):
                await self._cleanup.aclose()

    def _connect(self, provider: str) -> Any:
        module = importlib.import_module(f".{provider}", __package__)
        return module.connect(self._env[_key_variable(provider)], self._env, self._cleanup)


def _pause_after(refusal: Refusal, attempt: int) -> float | None:
    """Return the seconds to wait before another attempt, or None if there is to be none."""
    transient = refusal.status is None or refusal.status in _TRANSIENT_STATUSES
    if not transient or attempt >= len(RETRY_SECONDS):
        return None
    asked = seconds_asked_for(refusal.headers.get("retry-after", ""))
    if asked is None:
        return RETRY_SECONDS[attempt] * _jitter.uniform(0.75, 1)
    return asked if asked <= MAX_RETRY_AFTER_SECONDS else None
