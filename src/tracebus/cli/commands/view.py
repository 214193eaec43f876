import contextlib
import errno
import os
import socket
import webbrowser
from typing import Annotated
from urllib.parse import quote

import typer
from starlette.types import ASGIApp

from tracebus.analysis import check_own_prices
from tracebus.cli._options import DirectoryArgument, DirectoryOption, watched_folder
from tracebus.cli._terminal import UserError, complain
from tracebus.concurrency import start_thread
from tracebus.store import RunFolders
from tracebus.viewer import TokenNeeded, create_app
from tracebus.web import BackgroundServer

# The same each time if it is free, so that links to steps outlive the server.
_USUAL_PORT = 7433
_ADDRESS_FOR_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}


def command(
    directory: DirectoryArgument = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="N", help=f"Default: {_USUAL_PORT}, or a free one if taken."
        ),
    ] = None,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. Beyond loopback it needs a token."),
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(
            metavar="SECRET",
            envvar="TRACEBUS_VIEW_TOKEN",
            help="Show runs only to those who have it. Default: TRACEBUS_VIEW_TOKEN.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another host name to answer to, such as a proxy's."),
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Let nobody label runs from the page.")
    ] = False,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    directory_option: DirectoryOption = None,
) -> None:
    """Browse runs in a live web page, until Ctrl-C.

    Given one run's folder or the start of its id, it shows only that run.

    \b
    Examples:
      tracebus view
      tracebus view other/traces --port 8000 --no-browser
      TRACEBUS_VIEW_TOKEN=$(openssl rand -hex 16) tracebus view --host 0.0.0.0
    """
    folder = watched_folder(directory, directory_option)
    check_own_prices()
    if "" in (token, token or os.environ.get("TRACEBUS_VIEW_TOKEN")):  # As from an unset variable.
        raise UserError("The token is empty, so it would protect nothing. Give one, or unset it.")
    if token and quote(token, safe="+/=") != token:
        raise UserError("The token goes into an address, so use only letters, digits and -._~+/=")
    try:
        app = create_app(
            folder,
            host=host,
            token=token,
            allowed_hosts=allow_host or (),
            read_ahead=True,
            read_only=read_only,
        )
    except TokenNeeded as error:
        raise UserError(f"{error} Set TRACEBUS_VIEW_TOKEN, or pass --token.") from error
    except ValueError as error:
        raise UserError(f"--allow-host takes a host name: {error}.") from error

    with _listen(app, host, port) as server, contextlib.suppress(KeyboardInterrupt):
        local = _ADDRESS_FOR_EVERY_INTERFACE.get(host)
        url = f"http://{local}:{server.port}/" if local else f"{server.url}/"
        route = f"/runs/{quote(folder.name, errors='surrogateescape')}"
        route = route if RunFolders(folder).only else ""
        # In the fragment, which a browser never sends.
        fragment = "?".join(filter(None, (token and f"token={token}", route)))
        url += f"#{fragment}" if fragment else ""
        complain(f"Showing {folder}. Ctrl-C stops.")
        print(url, flush=True)
        if local:
            complain(f"From another machine: {url.replace(local, socket.gethostname(), 1)}")
        if browser:
            # On a thread, since it waits for a browser that runs in the terminal.
            start_thread("tracebus browser", lambda: webbrowser.open(url))
        server.wait()


def _listen(app: ASGIApp, host: str, port: int | None) -> BackgroundServer:
    try:
        return BackgroundServer(app, host=host, port=_USUAL_PORT if port is None else port)
    except (OSError, TypeError) as error:  # A malformed host name is a TypeError.
        if port is None and getattr(error, "errno", None) == errno.EADDRINUSE:
            return _listen(app, host, 0)
        raise UserError(
            f"The viewer cannot listen there: {error}. Choose another --port or --host."
        ) from error
