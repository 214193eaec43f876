"""The `agent-runtime` command: the bundled engine behind the Go binary's command line."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence

import anyio

from .._bundle.load import InvalidBundle, load_bundle
from .._bundle.model import Bundle
from .._failure import printable
from .._types import MissingAPIKeyError, RunError
from .console import complain
from .flags import UsageError, parse_arguments, read_job
from .running import run_command


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit code: 0, or 1 for any failure."""
    logging.basicConfig(format="%(message)s")
    # Collecting a model client's objects at exit would add a quarter of a second to each run.
    atexit.register(gc.freeze)
    try:
        options = parse_arguments(sys.argv[1:] if argv is None else argv)
        if options.command == "version":
            from importlib.metadata import version

            print(f"v{version('tracebus')}")
        elif options.command == "validate":
            print(f'bundle "{printable(_load(options.bundle).name)}" is valid')
        else:
            job = read_job(options)
            anyio.run(run_command, _load(options.bundle), job, options)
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


def _load(path: str) -> Bundle:
    bundle = load_bundle(path)
    for warning in bundle.warnings:
        complain(f"warning: {warning}")
    return bundle
