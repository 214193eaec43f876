"""The viewer's one write: calling a run good or bad. No other web site can cause it."""

from collections.abc import Callable

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tracebus.store import Run, RunFolderError, printable
from tracebus.viewer._folder import NotFound

_MOST_BYTES = 64 * 2**10


class _Judgement(msgspec.Struct):
    run: str
    good: bool | None
    note: str = ""


def label_route(load: Callable[[str], Run], *, read_only: bool) -> Route:
    async def label(request: Request) -> Response:
        if read_only:
            return _refusal(403, "This viewer was started with --read-only.")
        if not _is_from_our_page(request.headers):
            return _refusal(403, "Only the viewer's own page may label a run.")
        size = request.headers.get("content-length", "")
        if not size.isdecimal() or int(size) > _MOST_BYTES:
            return _refusal(413, f"A label may take up to {_MOST_BYTES >> 10} KiB.")
        try:
            given = msgspec.json.decode(await request.body(), type=_Judgement)
            await run_in_threadpool(
                lambda: load(given.run).label("good", given.good, note=given.note)
            )
        except NotFound as error:
            return _refusal(404, error)
        except (ValueError, RunFolderError) as error:
            return _refusal(422, error)
        return JSONResponse({})

    return Route("/label", label, methods=["POST"])


def _is_from_our_page(headers: Headers) -> bool:
    """Another site can neither hide its origin, nor send JSON without asking, which we refuse."""
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return False
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = headers.get("origin")
    return origin is None or origin.partition("://")[2] == headers.get("host")


def _refusal(status: int, why: object) -> Response:
    return JSONResponse({"error": printable(why, 1000)}, status)
