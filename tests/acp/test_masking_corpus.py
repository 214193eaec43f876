"""Masking on the corpus, against the first release's rules, and by the environment."""

import json
import re
import time
from pathlib import Path

import masking_corpus
import pytest
from masking_corpus import drawn, stored
from recorded import Folder

import tracebus

FAULTS = masking_corpus.faults()
MANUAL = (Path(__file__).parents[2] / "docs" / "masking.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", FAULTS)
def test_the_manual_has_the_corpus_s_misses_and_false_alarms(kind):
    count, wrong = FAULTS[kind]
    (row,) = re.findall(rf"(?im)^\| {re.escape(kind)} \| (\d+) \| (\d+) \|", MANUAL)
    assert (count, len(wrong)) == tuple(map(int, row)), wrong


def test_masking_again_changes_nothing_and_json_stays_json():
    for samples in masking_corpus.SECRETS.values():
        for sample in samples:
            masked = stored(sample.value)
            assert stored(masked) == masked
            if isinstance(sample.value, str) and sample.value.startswith('{"'):
                json.loads(masked)


def test_a_secret_variable_is_masked_wherever_it_appears(monkeypatch):
    secret = drawn(20)
    monkeypatch.setenv("BILLING_TOKEN", secret)
    monkeypatch.setenv("SHORT_PASSWORD", "test")
    assert stored([f"use {secret}.", "a test"]) == ["use [masked].", "a test"]


def test_a_replay_needs_no_secret_variable(monkeypatch):
    log_in = tracebus.tool("log_in")(lambda url: "welcome")
    url = f"https://a.example/{drawn(20)}"
    monkeypatch.setenv("BILLING_TOKEN", url[-20:])
    with tracebus.session() as run:
        log_in(url)
    assert url[-20:] not in Folder(run.path).everything()
    monkeypatch.delenv("BILLING_TOKEN")
    with tracebus.replay(run):
        assert log_in(url) == "welcome"
    with pytest.raises(tracebus.ReplayDivergence), tracebus.replay(run):
        log_in(url.replace("a.example", "b.example"))


def test_a_name_can_be_exempt():
    token = drawn(24)
    with tracebus.session(masking=tracebus.Masking(keep=["share_token"])) as run:
        tracebus.tool("read")(
            lambda: {"shareToken": token, "text": f"share_token={token}", "token": token}
        )()
    output = {"shareToken": token, "text": f"share_token={token}", "token": "[masked]"}
    assert Folder(run.path).column("output") == [output]


@pytest.mark.parametrize("piece", ["password=", 'token: "', "sk-", "-----BEGIN ", "://a:", "hf_a1"])
def test_the_time_grows_with_the_text_and_no_faster(piece):
    def seconds(count):
        started = time.process_time()
        stored(piece * count)
        return time.process_time() - started

    # Twenty times the text would take four hundred times as long if the scan were quadratic.
    assert seconds(20_000) < 150 * max(seconds(1000), 0.001)
