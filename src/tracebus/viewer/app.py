"""The viewer as an ASGI app. The routes under ``/api`` are internal, and only one writes."""

import socket
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp

from tracebus.store import Run, printable, trace_directory
from tracebus.viewer import _many, _run_page
from tracebus.viewer._comparison import Comparison
from tracebus.viewer._folder import NotFound, ServedFolder
from tracebus.viewer._guards import Guard
from tracebus.viewer._html import joined_modules, read_static
from tracebus.viewer._labelling import label_route
from tracebus.viewer._memory import MemoryHistory
from tracebus.viewer._run_list import RunList
from tracebus.viewer._run_page import VALUE_FIELDS, RunPage
from tracebus.viewer._values import UNREADABLE, problem
from tracebus.web import RequireToken, is_loopback

_KEPT_PAGES = 16
_KEPT_COMPARISONS = 2


class TokenNeeded(ValueError):
    """The viewer was to listen beyond loopback with nothing to keep strangers out."""


def create_app(
    directory: Path,
    *,
    host: str = "127.0.0.1",
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    read_ahead: bool = False,
    read_only: bool = False,
) -> ASGIApp:
    """*host* is where the app will listen. The *token* guards the data; the page holds none."""
    exposed = not is_loopback(host)
    if exposed and not token:
        raise TokenNeeded(f"Listening on {host!r} would let other machines read these runs.")
    folder = ServedFolder(directory)
    runs = RunList(folder)
    if read_ahead:
        runs.read_ahead()
    answers = _Answers(folder, runs, read_only=read_only)
    questions = [name for name in vars(_Answers) if not name.startswith("_")]
    reads = [_json_route(name, getattr(answers, name)) for name in questions]
    api: ASGIApp = Router([*reads, label_route(folder.run_at, read_only=read_only)])
    routes = [
        Mount("/api", RequireToken(api, token) if token else api),
        _text_route("/", read_static("index.html"), "text/html"),
        _text_route("/static/style.css", read_static("style.css"), "text/css"),
        _text_route("/static/main.js", joined_modules(), "text/javascript"),
    ]
    names = [*allowed_hosts, *([host, socket.gethostname()] if exposed else [])]
    return Guard(Starlette(routes=routes), names=names, any_address=exposed)


def _text_route(path: str, content: str, media_type: str) -> Route:
    return Route(path, Response(content, media_type=media_type), methods=["GET"])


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

    def __init__(self, folder: ServedFolder, runs: RunList, *, read_only: bool) -> None:
        self._folder = folder
        self._runs = runs
        self._read_only = read_only
        is_usual = folder.directory == trace_directory().resolve()
        where = [] if is_usual else [f"--dir={folder.directory}"]
        # A link's target is part of the key, since the link may be pointed at another run.
        self._page = lru_cache(_KEPT_PAGES)(
            lambda name, target: RunPage(name, partial(folder.run_at, name), where)
        )
        self._comparison = lru_cache(_KEPT_COMPARISONS)(
            lambda a, b, ignore: Comparison(folder.run_at(a), folder.run_at(b), ignore)
        )

    def runs(self, query: QueryParams) -> object:
        return self._runs.window(query)

    def stats(self, query: QueryParams) -> object:
        return _many.totals(self._runs.index, query)

    def versions(self, query: QueryParams) -> object:
        return _many.agent_versions(self._runs.index)

    def cases(self, query: QueryParams) -> object:
        return _many.cases(self._runs.index, query.get("a", ""), query.get("b", ""))

    def run(self, query: QueryParams) -> object:
        name = self._folder.folder_of(query.get("run", "")).name
        try:
            answer = self._read(query).changes_since(query.get("cursor", ""))
        except UNREADABLE as error:
            return {
                "cursor": "",
                "run": {"id": printable(name), "status": "damaged", **problem(error)},
            }
        answer["details"]["may_label"] = not self._read_only
        return answer

    def step(self, query: QueryParams) -> object:
        page = self._read(query)
        return page.describe(page.find(int(query.get("id", ""))), MemoryHistory(page.run))

    def value(self, query: QueryParams) -> object:
        field = query.get("field", "")
        if field not in VALUE_FIELDS:
            raise NotFound(f"A step has no value called {field!r}.")
        step = self._read(query).find(int(query.get("id", "")))
        return _run_page.step_value(step, field, whole=True)

    def memory(self, query: QueryParams) -> object:
        history = MemoryHistory(self._load(query))
        return history.value(query.get("id", ""), whole="whole" in query)

    def changes(self, query: QueryParams) -> object:
        return MemoryHistory(self._load(query)).changes(query.get("a"), query.get("b", ""))

    def search(self, query: QueryParams) -> object:
        return _run_page.search(self._load(query), query.get("text", ""))

    def analysis(self, query: QueryParams) -> object:
        return self._read(query).analysis()

    def diff(self, query: QueryParams) -> object:
        self._comparison.cache_clear()  # The runs may have grown.
        return self._compare(query).overview()

    def pair(self, query: QueryParams) -> object:
        left, right = (int(query[side]) if query.get(side) else None for side in ("left", "right"))
        return self._compare(query).changes(left, right)

    def _load(self, query: QueryParams) -> Run:
        return self._folder.run_at(query.get("run", ""))

    def _read(self, query: QueryParams) -> RunPage:
        page = self._page(query.get("run", ""), self._load(query).path)
        page.catch_up()
        return page

    def _compare(self, query: QueryParams) -> Comparison:
        return self._comparison(*(query.get(key, "") for key in ("a", "b", "ignore")))
