"""Running the `console` blocks of a manual's page, and holding their output to what it shows."""

import re
import subprocess

_NEXT = "--- next command ---"
_VARIES = re.compile(r"run_[0-9a-f]{8}|\d{4}-\d\d-\d\d [\d:]{8}|[\d.]+ ?m?s\b")


def commands_of(page):
    """Each command, with the lines that are shown after it."""
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    entries = re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]
    return [(command, shown) for command, *shown in map(str.splitlines, entries)]


def assert_shows(output, shown):
    """The lines *shown* come in that order, apart from ids, times and spacing."""

    def steady(line):
        return " ".join(_VARIES.sub("*", line).split())

    printed = map(steady, output.splitlines())
    for line in shown:
        assert line == "..." or steady(line) in printed, f"{line!r} is not in:\n{output}"


def follow(commands, env, setup=""):
    """Type *commands* into one shell. One that shows no output must succeed."""
    script = "".join(f'{command}\necho "{_NEXT} $?"\n' for command, _ in commands)
    done = subprocess.run(
        ["bash", "-c", f"{setup}\n{script}"],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    parts = re.split(rf"{_NEXT} (\d+)\n", done.stdout)
    for (command, shown), output, code in zip(commands, parts[:-1:2], parts[1::2], strict=True):
        assert shown or code == "0", f"{command} failed:\n{output}"
        assert_shows(output, shown)
