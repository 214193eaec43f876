"""Programs that run with little memory and processor time, and inputs too large for them."""

import os
import textwrap

from recorded import program, run_command

CAPS = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1500 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30,) * 2)
"""


def capped(source, exit_code=0):
    done = run_command(program(CAPS + textwrap.dedent(source)), exit_code=exit_code)
    return done.stdout + done.stderr


def sparse(path, size=8 * 2**30):
    with open(path, "ab") as file:
        os.truncate(file.fileno(), size)
