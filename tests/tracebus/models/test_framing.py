"""Cutting a long stream into its events."""

import json

import pytest

from tracebus.models import server_sent_events


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("indent", [None, 1], ids=["a line each", "on several lines"])
@pytest.mark.parametrize("ending", ["", "data: [DONE]\n\n", "data: [DONE]\n\n: ping\n\n"])
def test_a_long_stream_gives_every_event_in_order(line_end, indent, ending):
    sent = [{"number": n, "text": "data: [DONE] " * (n % 7)} for n in range(2000)]
    blocks = (json.dumps(each, indent=indent).replace("\n", "\ndata: ") for each in sent)
    body = "".join(f"data: {block}\n\n" for block in blocks) + ending
    events, done = server_sent_events(body.replace("\n", line_end).encode())
    assert (list(events), done) == (sent, bool(ending))
