"""The options by which several commands choose runs."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tracebus import store
from tracebus.cli._terminal import UserError


def _repeatable(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{text} Repeatable.")


def _selection(
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=0, metavar="N", help="Only the latest N runs."),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Runs from then on: 12h, 30d, yesterday or 2026-01-31."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Runs before then.")] = None,
    status: Annotated[
        list[str] | None, _repeatable("--status", "STATUS", "Such as failure, or killed.")
    ] = None,
    agent: Annotated[
        list[str] | None, _repeatable("--agent", "VERSION", "Runs of that agent version.")
    ] = None,
    tag: Annotated[list[str] | None, _repeatable("--tag", "TAG", "Runs with that tag.")] = None,
    label: Annotated[
        list[str] | None, _repeatable("--label", "NAME[=VALUE]", "Runs with that label.")
    ] = None,
    tool: Annotated[
        list[str] | None, _repeatable("--tool", "NAME", "Runs that called that tool.")
    ] = None,
    model: Annotated[
        list[str] | None, _repeatable("--model", "NAME", "Runs that called that model.")
    ] = None,
    search: Annotated[
        list[str] | None, _repeatable("--search", "TEXT", "Runs that hold that text anywhere.")
    ] = None,
) -> store.Selection:
    def parsed(flag: str, parse: Callable[[str], Any], text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except store.FilterError as error:
            raise UserError(f"{flag} {error}") from None

    texts = [
        *(agent or ()),
        *(tag or ()),
        *(tool or ()),
        *(model or ()),
        *(search or ()),
        *(label or ()),
    ]
    if any("\ud800" <= character <= "\udfff" for text in texts for character in text):
        raise UserError("A filter is not valid text. Give it in UTF-8.")
    statuses = [word for each in status or () for word in each.split(",")]
    return store.Selection(
        limit=None if limit is None else min(limit, 2**62),
        since=parsed("--since", store.parse_moment, since),
        until=parsed("--until", store.parse_moment, until),
        statuses=tuple(parsed("--status", store.parse_status, word) for word in statuses),
        agents=tuple(agent or ()),
        tags=tuple(tag or ()),
        labels=tuple(parsed("--label", store.parse_label, each) for each in label or ()),
        tools=tuple(tool or ()),
        models=tuple(model or ()),
        texts=tuple(search or ()),
    )


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give *command* the filters as options, in the place of its parameter ``selection``."""
    filters = inspect.signature(_selection).parameters

    @functools.wraps(command)
    def filtered(**given: Any) -> None:
        chosen = {name: given.pop(name) for name in filters}
        command(selection=_selection(**chosen), **given)

    own = [p for name, p in inspect.signature(command).parameters.items() if name != "selection"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *filters.values())]
    filtered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    filtered.__annotations__ = {p.name: p.annotation for p in parameters}
    return filtered
