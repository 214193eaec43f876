"""Runs programs in processes forked from one that has spent seconds importing their framework.

    python forking.py "agents, openai.resources.chat"

Each line of input asks for one program, and is answered with its exit code. The child runs it bare,
or does in code what `tracebus record` and `tracebus replay` do.
"""

import gc
import json
import os
import runpy
import signal
import sys
from importlib import import_module

import tracebus


def serve():
    """Returns only in a child, with what it is to run."""
    for line in sys.stdin:
        child = os.fork()
        if not child:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def run(mode, argv, folder, variables, tools, origin, seconds):
    signal.alarm(seconds)
    os.chdir(folder)
    os.environ.update(variables)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "stdout.txt"), (2, "stderr.txt")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    sys.argv, sys.path[0] = argv, folder
    if mode != "bare":
        tracebus.instrument(**({"tools": tools} if tools else {}))
    if mode == "record":
        tracebus.init(trace_dir="runs")
    if mode == "replay":
        with tracebus.replay(origin, trace_dir="runs"):
            run_as_main(argv[0])
    else:
        run_as_main(argv[0])


def run_as_main(program):
    runpy.run_path(os.path.abspath(program), run_name="__main__")


if __name__ == "__main__":
    for module in ["tracebus.replayer", "tracebus.integrations", *sys.argv[1].split(",")]:
        if module:
            import_module(module.strip())
    gc.freeze()  # A child's exit would otherwise walk through all that was imported.
    print("ready", flush=True)
    run(**serve())
