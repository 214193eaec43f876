import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from tracebus import store
from tracebus.cli._filters import with_filters
from tracebus.cli._finding import ask_index, named_run
from tracebus.cli._options import DirectoryOption, RunArgument, watched_folder
from tracebus.cli._terminal import UserError, complain, print_json, progress, warn_of_gaps
from tracebus.sinks import require_extra, send_run
from tracebus.store import Run, counted, whole_line


class Destination(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    JSONL = "jsonl"
    ECP_MANIFEST = "ecp-manifest"
    PARQUET = "parquet"
    OTLP = "otlp"
    NATS = "nats"


_SERVICES = (Destination.OTLP, Destination.NATS)
_FILES = (
    Destination.HTML,
    Destination.MARKDOWN,
    Destination.JSONL,
    Destination.PARQUET,
    Destination.ECP_MANIFEST,
)


@with_filters
def command(
    selection: store.Selection,
    run: RunArgument = None,
    *,
    to: Annotated[
        Destination,
        typer.Option(case_sensitive=False, help="What to write, or where to send the run."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Default: standard output; for html in a terminal, the run's id plus .html.",
        ),
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="For otlp and nats: the server.")
    ] = None,
    no_content: Annotated[
        bool, typer.Option("--no-content", help="For otlp: send no recorded values.")
    ] = False,
    target: Annotated[
        str | None,
        typer.Option(metavar="T", help="For ecp-manifest: the agent's command or URL."),
    ] = None,
    directory: DirectoryOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON summary of what was done.")
    ] = False,
) -> None:
    """Write a run as a report or an ECP manifest, or send it to a server.

    html is the viewer's page for the run, as one offline file. markdown is a compact account to
    paste into an issue or a model. jsonl is a line for each step, with its values whole.
    parquet writes the tables of `tracebus sql` into a folder, for all runs that pass the filters.

    \b
    Examples:
      tracebus export --to html -o bug.html
      tracebus export a1b2 --to markdown
      tracebus export a1b2 --to jsonl | jq .input
      tracebus export --to parquet --since 30d -o tables
      tracebus export a1b2 --to ecp-manifest --target "python agent.py" -o manifest.yaml
      tracebus export a1b2 --to otlp --url http://localhost:4318 --no-content
    """
    for flag, given, destinations in (
        ("--output", output, _FILES),
        ("--url", url, _SERVICES),
        ("--no-content", no_content, (Destination.OTLP,)),
        ("--target", target, (Destination.ECP_MANIFEST,)),
        ("A filter", selection != store.Selection(), (Destination.PARQUET,)),
    ):
        if given and to not in destinations:
            raise UserError(
                f"{flag} is for --to {' or '.join(destinations)}, not {to}. Leave it out."
            )
    if to is Destination.PARQUET:
        source = store.find_run(run, directory).path if run else watched_folder(None, directory)
        return _export_tables(source, selection, output or Path("parquet"), as_json=as_json)
    found = named_run(run, directory)
    if to in _SERVICES:
        with progress(f"Sending {found.id}", found.step_count) as sent:
            steps = send_run(found, to, url, content=not no_content, progress=sent)
        done, message = {"steps": steps}, f"Sent {counted(steps, 'step')} of {found.id} to {to}."
    else:
        if to is Destination.HTML and not output and (as_json or sys.stdout.isatty()):
            output = Path(f"{found.path.name}.html")
        done = _write(_pieces(found, to, target), output, as_json=as_json)
        message = f"Wrote {output}." if done["path"] else ""
    warn_of_gaps(found)
    if as_json:
        print_json({"run_id": found.id, "to": to.value} | done)
    elif message:
        complain(message)


def _export_tables(
    source: Path, selection: store.Selection, output: Path, *, as_json: bool
) -> None:
    from tracebus.analysis import write_parquet

    def write(session: store.IndexSession) -> dict[str, int]:
        try:
            return write_parquet(session, output)
        except OSError as error:
            raise UserError(f"{output} cannot be written: {error}. Name a folder.") from error

    try:
        require_extra("parquet", "pyarrow")
    except ModuleNotFoundError as error:
        raise UserError(str(error)) from None
    counts = ask_index(source, selection, write)
    if as_json:
        print_json({"to": "parquet", "path": str(output.absolute()), **counts})
    else:
        rows = ", ".join(counted(count, table[:-1]) for table, count in counts.items())
        complain(f"Wrote {rows} to {output}.")


def _pieces(run: Run, to: Destination, target: str | None) -> Iterable[bytes]:
    """Whole lines can add up to gigabytes, so they are made one at a time."""
    return map(whole_line, run.steps()) if to is Destination.JSONL else [_render(run, to, target)]


def _render(run: Run, to: Destination, target: str | None) -> bytes:
    total = run.step_count if to is Destination.HTML else None
    with progress(f"Exporting {run.id}", total) as done:
        if to is Destination.HTML:
            from tracebus.viewer import html_report

            return html_report(run, done)
        if to is Destination.MARKDOWN:
            from tracebus.viewer import markdown_report

            return markdown_report(run).encode()
        from tracebus.analysis import ecp_manifest

        return ecp_manifest(run, target).encode()


def _write(pieces: Iterable[bytes], output: Path | None, *, as_json: bool) -> dict[str, Any]:
    if output and str(output) != "-":
        try:
            with output.open("wb") as file:
                return {"path": str(output.absolute()), "bytes": sum(map(file.write, pieces))}
        except OSError as error:
            raise UserError(
                f"{output} cannot be written: {error.strerror}. Name another file with -o."
            ) from error
    if as_json:
        content = b"".join(pieces)
        return {"path": None, "bytes": len(content), "content": content.decode()}
    size = sum(map(sys.stdout.buffer.write, pieces))
    sys.stdout.flush()
    return {"path": None, "bytes": size}
