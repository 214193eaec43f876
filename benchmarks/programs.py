"""`tracebus record` and `tracebus replay`, beside the bare run of the same program.

The program imports openai and makes one call to a loopback model with no latency. The three take
turns, and each figure is the median time from the command's start to its end.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _model import model_url
from _report import report

ROUNDS = 15
PROGRAM = """
import openai

messages = [{"role": "user", "content": "What is the weather in Paris?"}]
reply = openai.OpenAI().chat.completions.create(model="gpt-4o", messages=messages)
print(reply.choices[0].message.content)
"""
TRACEBUS = Path(sys.executable).with_name("tracebus")
BARE = [sys.executable, "agent.py"]
COMMANDS = (BARE, [TRACEBUS, "record", "--", *BARE], [TRACEBUS, "replay"])


def milliseconds(command, folder, variables):
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return (time.perf_counter() - start) * 1000


if __name__ == "__main__":
    with model_url() as url, tempfile.TemporaryDirectory() as folder:
        Path(folder, "agent.py").write_text(PROGRAM, encoding="utf-8")
        variables = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "dummy", "XDG_STATE_HOME": folder}
        variables["PATH"] = os.environ["PATH"]
        rounds = [
            [milliseconds(command, folder, variables) for command in COMMANDS]
            for _ in range(ROUNDS)
        ]
    bare, recorded, replayed = map(statistics.median, zip(*rounds, strict=True))
    report("tracebus record, to the bare program", recorded, bare, "ms", at_most=1.2)
    report("tracebus replay, to the bare program", replayed, bare, "ms", at_most=1)
    report("  to tracebus record", replayed, recorded, "ms")
