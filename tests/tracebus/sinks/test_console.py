import io
import re

import pytest

import acp
from tracebus.sinks import ConsoleSink


def test_each_finished_thing_is_one_harmless_line():
    file = io.StringIO()
    with acp.session("v1", "gpt", sinks=[ConsoleSink(file)]) as run:
        acp.update_memory([])
        with pytest.raises(ValueError), acp.step("act", name="\x1b[2Jclear"):
            raise ValueError("two\nlines")
    assert re.sub(r"[\d.]+ m?s", "TIME", file.getvalue().replace(run.id, "RUN")).splitlines() == [
        "RUN  started  v1  gpt",
        "RUN  memory  snap_001",
        r"RUN  #1 act \x1b[2Jclear  failure  TIME  ValueError: two\nlines",
        "RUN  finished  success",
    ]


def test_it_leaves_standard_output_to_the_agent(capsys):
    with acp.session(sinks=[ConsoleSink()]):
        pass
    printed = capsys.readouterr()
    assert printed.out == "" and "finished" in printed.err
