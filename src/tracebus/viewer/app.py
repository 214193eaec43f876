"""The viewer as an ASGI app. Every route is a GET, and those under ``/api`` are internal."""

import socket
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp

from tracebus.store import Run, RunFolderError, RunRewritten
from tracebus.viewer import _run_page
from tracebus.viewer._comparison import Comparison
from tracebus.viewer._guards import Guard
from tracebus.viewer._memory import MemoryHistory
from tracebus.viewer._page import joined_modules, read_static
from tracebus.viewer._run_list import NotFound, RunList
from tracebus.viewer._run_page import VALUE_FIELDS, RunPage
from tracebus.viewer._summary import summarise_damage
from tracebus.viewer._values import UNREADABLE, problem
from tracebus.web import RequireToken, is_loopback

_KEPT_PAGES = 16
_KEPT_COMPARISONS = 2

K = TypeVar("K")
V = TypeVar("V")


class TokenNeeded(ValueError):
    """The viewer was to listen beyond loopback with nothing to keep strangers out."""


def create_app(
    directory: Path,
    *,
    host: str = "127.0.0.1",
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    read_ahead: bool = False,
) -> ASGIApp:
    """*host* is where the app will listen. The *token* guards the data; the page holds none."""
    exposed = not is_loopback(host)
    if exposed and not token:
        raise TokenNeeded(f"Listening on {host!r} would let other machines read these runs.")
    runs = RunList(directory)
    if read_ahead:
        runs.read_ahead()
    answers = _Answers(runs)
    questions = [name for name in vars(_Answers) if not name.startswith("_")]
    api: ASGIApp = Router([_json_route(name, getattr(answers, name)) for name in questions])
    routes = [
        Mount("/api", RequireToken(api, token) if token else api),
        _text_route("/", read_static("index.html"), "text/html"),
        _text_route("/static/style.css", read_static("style.css"), "text/css"),
        _text_route("/static/main.js", joined_modules(), "text/javascript"),
    ]
    names = [*allowed_hosts, *([host, socket.gethostname()] if exposed else [])]
    return Guard(Starlette(routes=routes), names=names, any_address=exposed)


def _text_route(path: str, content: str, media_type: str) -> Route:
    async def endpoint(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return Route(path, endpoint)


def _json_route(name: str, answer: Callable[[QueryParams], object]) -> Route:
    # A plain function, so Starlette runs it on a thread and a long analysis holds up nothing.
    def endpoint(request: Request) -> Response:
        try:
            status, content = 200, answer(request.query_params)
        except NotFound as error:
            status, content = 404, {"error": str(error)}
        except UNREADABLE as error:
            status, content = 422, {"error": problem(error)["problem"]}
        return Response(msgspec.json.encode(content), status, media_type="application/json")

    return Route(f"/{name}", endpoint)


class _Answers:
    """Each public method is the route of that name under ``/api``."""

    def __init__(self, runs: RunList) -> None:
        self._runs = runs
        self._pages: dict[Path, RunPage] = {}
        self._comparisons: dict[tuple[Path, Path, str], Comparison] = {}
        self._lock = threading.Lock()

    def runs(self, query: QueryParams) -> object:
        return self._runs.changes(query.get("cursor", ""))

    def run(self, query: QueryParams) -> object:
        folder = self._runs.folder(query.get("run", ""))
        try:
            return self._read(query).changes_since(query.get("cursor", ""))
        except UNREADABLE as error:
            return {"cursor": "", "run": summarise_damage(folder, error)}

    def step(self, query: QueryParams) -> object:
        page = self._read(query)
        step = page.find(int(query.get("id", "")))
        return _run_page.describe_step(step, MemoryHistory(page.run))

    def value(self, query: QueryParams) -> object:
        field = query.get("field", "")
        if field not in VALUE_FIELDS:
            raise NotFound(f"A step has no value called {field!r}.")
        step = self._read(query).find(int(query.get("id", "")))
        return _run_page.step_value(step, field, whole=True)

    def memory(self, query: QueryParams) -> object:
        run = self._load(query)
        return _run_page.memory_value(run, query.get("id", ""), whole="whole" in query)

    def changes(self, query: QueryParams) -> object:
        return _run_page.memory_changes(self._load(query), query.get("a"), query.get("b", ""))

    def search(self, query: QueryParams) -> object:
        return _run_page.search(self._load(query), query.get("text", ""))

    def analysis(self, query: QueryParams) -> object:
        return self._read(query).analysis()

    def diff(self, query: QueryParams) -> object:
        return self._compare(query, afresh=True).overview()

    def pair(self, query: QueryParams) -> object:
        left, right = (int(query[side]) if query.get(side) else None for side in ("left", "right"))
        return self._compare(query, afresh=False).changes(left, right)

    def _load(self, query: QueryParams, key: str = "run") -> Run:
        return self._runs.load(self._runs.folder(query.get(key, "")))

    def _read(self, query: QueryParams) -> RunPage:
        run = self._load(query)
        with self._lock:
            page = self._pages.get(run.path) or RunPage(query["run"], run)
            _keep(self._pages, run.path, page, _KEPT_PAGES)
        try:
            page.catch_up()
        except RunFolderError as error:
            with self._lock:
                self._pages.pop(run.path, None)
            if isinstance(error, RunRewritten):
                return self._read(query)
            raise
        return page

    def _compare(self, query: QueryParams, *, afresh: bool) -> Comparison:
        left, right = self._load(query, "a"), self._load(query, "b")
        ignore = query.get("ignore", "")
        key = left.path, right.path, ignore
        comparison = None if afresh else self._comparisons.get(key)
        comparison = comparison or Comparison(left, right, ignore.split(",") if ignore else [])
        with self._lock:
            _keep(self._comparisons, key, comparison, _KEPT_COMPARISONS)
        return comparison


def _keep(cache: dict[K, V], key: K, value: V, most: int) -> None:
    """Put *value* in as the latest, and forget the earliest beyond *most*."""
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > most:
        del cache[next(iter(cache))]
