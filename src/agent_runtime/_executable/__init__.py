"""The `agent-runtime` command: the bundled engine behind the Go binary's command line."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence

import anyio
from msgspec import to_builtins

from .._bundle.load import InvalidBundle, load_bundle, validate_bundle
from .._bundle.mermaid import as_mermaid
from .._bundle.model import Bundle
from .._failure import printable
from .._types import MissingAPIKeyError, RunError, RunPaused
from .console import complain, print_json
from .flags import UsageError, parse_arguments, read_job
from .running import run_command


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit code: 0, or 1 for any failure, or 3 for a run that waits for answers."""
    logging.basicConfig(format="%(message)s")
    # Collecting a model client's objects at exit would add a quarter of a second to each run.
    atexit.register(gc.freeze)
    try:
        options = parse_arguments(sys.argv[1:] if argv is None else argv)
        if options.command == "version":
            from importlib.metadata import version

            print(f"v{version('tracebus')}")
        elif options.command == "validate":
            bundle = _warned_of(validate_bundle(options.bundle, strict=options.strict))
            print(f'bundle "{printable(bundle.name)}" is valid')
        elif options.command == "graph":
            print(as_mermaid(_warned_of(load_bundle(options.bundle))))
        else:
            job = read_job(options)
            anyio.run(run_command, _warned_of(load_bundle(options.bundle)), job, options)
    except RunPaused as pause:
        complain(f"paused: {pause}\nGo on with --resume FILE --answer ID=VALUE.")
        if not options.data_dir:
            print_json({"questions": to_builtins(pause.questions)})
        return 3
    except UsageError as error:
        complain(f"error parsing flags: {error}")
    except InvalidBundle as error:
        complain(f"error loading bundle: {error}" if error.unreadable else str(error))
    except MissingAPIKeyError as error:
        complain(f"error: missing API key(s) required to run the bundle\n{error.detail}")
        for variable in sorted(error.missing_keys):
            complain(f"missing-api-key: {variable}")
    except RunError as error:
        complain(f"error running flow: {error}")
    except (RuntimeError, OSError) as error:
        complain(f"error: {error}")
    else:
        return 0
    return 1


def _warned_of(bundle: Bundle) -> Bundle:
    for warning in bundle.warnings:
        complain(f"warning: {warning}")
    return bundle
