"""A connection to JetStream that mends itself, for the sink and the collector alike."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import anyio
import nats.errors
from nats.aio.client import Client
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, BadRequestError, NotFoundError

from tracebus.concurrency import is_stray_cancellation
from tracebus.sinks._nats.address import Address
from tracebus.sinks._retry import ForwardingError, Unavailable, logger

_REQUEST_SECONDS = 5
_CLOSING_SECONDS = 1
# Small messages keep a collector's memory small, and the server's buffer for it.
_MOST_MESSAGE_BYTES = 2**18
# The server counts headers against its limit, and nats-py does not.
_HEADER_BYTES = 128
_CLUSTER_REPLICAS = 3
_MOST_NOTED_ERRORS = 16
_LOST = "the connection was lost"
# Error codes of JetStream's API.
_NOT_CLUSTERED = 10074
_NO_PEERS_YET = 10005
_NAME_IN_USE = 10058
_NEEDS_MAX_BYTES = 10113
_TOO_LARGE_FOR_ACCOUNT = (10047, 10122)  # For its storage, and for one of its streams.
# Where a stream must state its size, it gets the first of 1 GiB, 512 MiB and so on that fits.
_MOST_STREAM_BYTES = 2**30
_LEAST_STREAM_BYTES = 2**20

# The client tries each server once and gives up; the next attempt makes a new client. That leaves
# all waiting to the Retrier, and lets a refused login be reported.
_DEFAULT_OPTIONS: dict[str, Any] = {
    "name": "tracebus",
    "max_reconnect_attempts": 1,
    "reconnect_time_wait": 0.05,
    "ping_interval": 5,
}


class NATSConnection:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._client: Client | None = None
        self._connecting = anyio.Lock()
        self._waiting: set[anyio.CancelScope] = set()
        self._noted: deque[str] = deque(maxlen=_MOST_NOTED_ERRORS)

    async def jetstream(self) -> JetStreamContext:
        return (await self._connected()).jetstream(timeout=_REQUEST_SECONDS)

    async def most_message_bytes(self) -> int:
        return min(_MOST_MESSAGE_BYTES, (await self._connected()).max_payload - _HEADER_BYTES)

    async def ensure_stream(self) -> None:
        """Create the stream unless it exists. One that does is left as its owner set it up."""
        jetstream, address = await self.jetstream(), self._address
        with contextlib.suppress(NotFoundError):
            subjects = (await jetstream.stream_info(address.stream)).config.subjects
            if subjects and {address.stream, "*", ">"}.isdisjoint(
                subject.partition(".")[0] for subject in subjects
            ):
                raise ForwardingError(
                    f"The subjects of {address} do not include {address.stream}.*. Add that, or "
                    "choose another stream with stream=."
                )
            return
        # A work queue keeps a message until a collector has stored it. When the server's disk is
        # full it refuses new ones, which workers count, instead of silently shedding old ones.
        config = api.StreamConfig(
            name=address.stream,
            subjects=[f"{address.stream}.*"],
            retention=api.RetentionPolicy.WORK_QUEUE,
            discard=api.DiscardPolicy.NEW,
            storage=api.StorageType.FILE,
            num_replicas=address.replicas or _CLUSTER_REPLICAS,
        )
        await self._create_stream(jetstream, config)

    async def _create_stream(self, jetstream: JetStreamContext, config: api.StreamConfig) -> None:
        """Ask for less each time that the server says what it cannot give."""
        while True:
            try:
                await jetstream.add_stream(config)
                break
            except APIError as error:
                code, size = error.err_code, config.max_bytes or 0
                if code == _NAME_IN_USE:  # Another worker was quicker.
                    return
                if code == _NOT_CLUSTERED and config.num_replicas != 1:
                    if self._address.replicas:
                        raise
                    config.num_replicas = 1
                    config.max_bytes = None  # The size so far had to fit in several times.
                elif code == _NEEDS_MAX_BYTES and not size:
                    config.max_bytes = _MOST_STREAM_BYTES
                elif code in _TOO_LARGE_FOR_ACCOUNT and size > _LEAST_STREAM_BYTES:
                    config.max_bytes = size // 2
                else:
                    raise
        if config.max_bytes:
            logger.warning(
                "tracebus made %s with room for %d MiB, since the account requires a limit. "
                "`nats stream edit --max-bytes` changes it.",
                self._address,
                config.max_bytes >> 20,
            )

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn the client's errors into Unavailable, or ForwardingError if no retry can help."""
        scope = anyio.CancelScope()
        self._waiting.add(scope)
        try:
            with scope:
                yield
            if scope.cancelled_caught:
                raise Unavailable(_LOST)
        except asyncio.CancelledError as error:
            if not is_stray_cancellation(error):
                raise
            # A client that closes cancels what was waiting on it.
            raise Unavailable(_LOST) from None
        except (nats.errors.Error, OSError) as error:
            why = self._describe(error)
            code = error.err_code if isinstance(error, APIError) else None
            if code == _NOT_CLUSTERED or (type(error) is BadRequestError and code != _NO_PEERS_YET):
                raise ForwardingError(
                    f"A request was refused by {self._address}: {why}. Check the stream's "
                    "settings, or choose another with stream=."
                ) from None
            reached = bool(self._client and self._client.is_connected)
            raise Unavailable(why, reached=reached) from None
        finally:
            self._waiting.discard(scope)

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            with (
                anyio.move_on_after(_CLOSING_SECONDS, shield=True),
                contextlib.suppress(nats.errors.Error, OSError),
            ):
                await client.close()

    async def _connected(self) -> Client:
        async with self._connecting:
            if self._client and self._client.is_connected:
                return self._client
            if self._client and self._client.is_reconnecting:
                raise Unavailable(_LOST)
            await self.aclose()
            self._client = client = Client()
            options = _DEFAULT_OPTIONS | self._address.options
            options |= {"error_cb": self._note, "disconnected_cb": partial(self._lost, client)}
            await client.connect(list(self._address.servers), **options)
            self._noted.clear()
            return client

    async def _lost(self, client: Client) -> None:
        """Cancel the requests in flight, which the client would leave to time out."""
        if client is self._client:
            for scope in self._waiting:
                scope.cancel()

    async def _note(self, error: Exception) -> None:
        self._noted.append(_text_of(error))

    def _describe(self, error: Exception) -> str:
        # A refused login, or a subject that is not permitted, reaches only the callback.
        causes = list(self._noted)
        self._noted.clear()
        if not (causes and isinstance(error, nats.errors.NoServersError)):
            causes.append(_text_of(error))
        return self._address.quote("; ".join(dict.fromkeys(causes)))


def _text_of(error: Exception) -> str:
    if isinstance(error, APIError):
        if error.err_code == _NO_PEERS_YET:
            return f"{error.description} (a cluster of two servers needs replicas=1)"
        return error.description or "JetStream does not answer (is the server run with -js?)"
    if isinstance(error, TimeoutError):
        return "no answer came in time"
    return str(error).removeprefix("nats: ") or type(error).__name__
