"""The viewer as an ASGI app. Every route is a GET, and those under ``/api`` are internal."""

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

from tracebus.analysis import steps_holding
from tracebus.store import Run
from tracebus.viewer import _run_page
from tracebus.viewer._comparison import Comparison
from tracebus.viewer._guards import Guard
from tracebus.viewer._html import joined_modules, read_static
from tracebus.viewer._memory import MemoryHistory
from tracebus.viewer._run_list import NotFound, RunList, summarise_damage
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

    def __init__(self, runs: RunList) -> None:
        self._runs = runs
        # A link's target is part of the key, since the link may be pointed at another run.
        self._page = lru_cache(_KEPT_PAGES)(
            lambda name, target: RunPage(name, partial(runs.load, name))
        )
        self._comparison = lru_cache(_KEPT_COMPARISONS)(
            lambda a, b, ignore: Comparison(runs.load(a), runs.load(b), ignore)
        )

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
        history = MemoryHistory(self._load(query))
        return history.value(query.get("id", ""), whole="whole" in query)

    def changes(self, query: QueryParams) -> object:
        return MemoryHistory(self._load(query)).changes(query.get("a"), query.get("b", ""))

    def search(self, query: QueryParams) -> object:
        steps = steps_holding(query.get("text", ""), self._load(query).steps())
        return [step.step_id for step in steps]

    def analysis(self, query: QueryParams) -> object:
        return self._read(query).analysis()

    def diff(self, query: QueryParams) -> object:
        self._comparison.cache_clear()  # The runs may have grown.
        return self._compare(query).overview()

    def pair(self, query: QueryParams) -> object:
        left, right = (int(query[side]) if query.get(side) else None for side in ("left", "right"))
        return self._compare(query).changes(left, right)

    def _load(self, query: QueryParams) -> Run:
        return self._runs.load(query.get("run", ""))

    def _read(self, query: QueryParams) -> RunPage:
        page = self._page(query.get("run", ""), self._load(query).path)
        page.catch_up()
        return page

    def _compare(self, query: QueryParams) -> Comparison:
        return self._comparison(*(query.get(key, "") for key in ("a", "b", "ignore")))
