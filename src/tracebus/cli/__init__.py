"""The ``tracebus`` command.

``record`` stands between the user and each run of their program, so its usual forms start without
the parser, which takes longer to load than all the rest.
"""

import sys


def main() -> None:
    if sys.argv[1:2] == ["record"] and (parsed := _plain_options(sys.argv[2:], "--dir", "--tool")):
        options, program = parsed
        if program:
            from tracebus.programs import exit_with, record

            exit_with(record(program, (options["--dir"] or [""])[-1], options["--tool"]))
    from tracebus.cli._app import run_app

    run_app()


def _plain_options(
    arguments: list[str], *names: str
) -> tuple[dict[str, list[str]], list[str]] | None:
    """The values of the options *names*, and what follows ``--``. None for any other form."""
    options: dict[str, list[str]] = {name: [] for name in names}
    while arguments[:1] != ["--"]:
        if len(arguments) < 2 or arguments[0] not in names:
            return None
        options[arguments[0]].append(arguments[1])
        arguments = arguments[2:]
    return options, arguments[1:]
