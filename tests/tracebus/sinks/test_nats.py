"""Workers, a real nats-server and `tracebus collect`."""

import contextlib
import json
import logging
import signal
import ssl
from collections import UserString
from pathlib import Path

import nkeys
import pytest
from nats.js.errors import APIError
from nats_servers import Server, cluster, collector, process, stream_info, with_jetstream
from receiver import make_certificate
from recorded import Folder, cli, eventually, folders, only_folder, program
from sample_agent import files_of, look_up, work

import acp
import tracebus
from tracebus.collector._retention import report_deletions
from tracebus.sinks import NATSSink
from tracebus.sinks._export import ForwardingError, send_run
from tracebus.sinks._nats.address import Address
from tracebus.sinks._nats.wire import partition_of


@pytest.fixture
def server():
    with Server("nats") as running:
        yield running


def record(*sinks, task=work, **options):
    with acp.session(sinks=sinks, drain_timeout=60, **options) as run:
        task()
    return run


def collect(url, *options, directory="fleet"):
    done = cli("collect", url, "--dir", directory, "--until-empty", "--json", *options)
    return json.loads(done.stdout)


def assert_collected(run, directory="fleet"):
    assert files_of(Path(directory, run.id)) == files_of(run.path)


def lines_in(directory):
    return sum(path.read_bytes().count(b"\n") for path in Path(directory).glob("*/steps.jsonl"))


@pytest.mark.anyio
async def test_the_collected_folder_is_the_local_one_byte_for_byte(server):
    sink = NATSSink(server.url)
    with pytest.raises(KeyError):
        async with acp.session(sinks=[sink], drain_timeout=60, tags=["a"], seed=7) as run:
            work()
            raise KeyError("the end")
    counts = collect(server.url)

    assert_collected(run)
    assert (counts["runs"], counts["steps"], counts["set_aside"]) == (1, 4, 0)
    assert Path("fleet", run.id).stat().st_mode & 0o777 == 0o700


WORKER = """
    import os, sys, time, acp, tracebus
    from tracebus.sinks import NATSSink

    search = acp.tool(name="search")(lambda query: {"hits": [query] * 3})
    with tracebus.subscribe(NATSSink(sys.argv[1]), drain_timeout=90) as subscription:
        with acp.session() as long_run:
            search_for_long_run = acp.bind(search)
            for turn in range(2000):
                with acp.session(), acp.step("act", name="turn"):
                    acp.update_memory({"turn": turn})
                    for number in range(5):
                        search(f"{turn}-{number}")
                        search_for_long_run(f"{turn}-{number}")
                        time.sleep(0.03)
                    search("x" * 400_000 if turn % 20 == 3 else "x")
                if os.path.exists("enough"):
                    break
    counts = subscription.statistics()
    assert (counts.dropped, counts.failed, counts.queued) == (0, 0, 0), counts
"""


@pytest.mark.timeout(300)
def test_four_workers_lose_nothing_when_the_leader_and_the_collector_are_killed(monkeypatch):
    def more_is_collected():
        goal = lines_in("fleet") + 100
        eventually(lambda: lines_in("fleet") > goal, seconds=90)

    with cluster("nats") as servers, contextlib.ExitStack() as stack:
        urls = ",".join(server.url for server in servers.values())
        first = stack.enter_context(collector(urls, "fleet"))
        command = [*program(WORKER), urls]
        workers = []
        for number in range(4):
            monkeypatch.setenv("TRACEBUS_DIR", f"worker{number}")
            workers.append(stack.enter_context(process(command)))
        eventually(lambda: len(list(Path().glob("worker?"))) == 4, seconds=60)
        more_is_collected()

        info = stream_info(servers["n0"].url)
        assert info.config.num_replicas == 3
        servers.pop(info.cluster.leader).kill()
        more_is_collected()
        first.kill()
        first.wait()
        stack.enter_context(collector(urls, "fleet"))
        more_is_collected()

        Path("enough").touch()
        assert [worker.wait(120) for worker in workers] == [0] * 4
        local = [folder for number in range(4) for folder in folders(f"worker{number}")]
        for folder in local:
            meta = Path("fleet", folder.path.name, "meta.json")
            eventually(lambda: meta.exists() and Folder(meta.parent).meta["end_time"], 90)  # noqa: B023

    assert len(folders("fleet")) == len(local) > 8
    for folder in local:
        assert files_of(Path("fleet", folder.path.name)) == files_of(folder.path)
    assert not Path("fleet/.collector/set-aside").exists()


def test_messages_that_a_dead_collector_took_keep_their_place(server):
    async def take_without_acknowledging(jetstream):
        subscription = await jetstream.pull_subscribe_bind(consumer, "tracebus")
        assert len(await subscription.fetch(2, timeout=30)) == 2

    def task():
        for number in range(4):
            look_up(number)
            assert tracebus.flush(60)

    collect(server.url)
    run = record(NATSSink(server.url), task=task)
    consumer = f"collector-{partition_of(run.id)}"
    with_jetstream(server.url, take_without_acknowledging)
    collect(server.url)

    assert_collected(run)
    assert stream_info(server.url).state.messages == 0


@pytest.mark.parametrize("max_payload", [2**20, 2048])
def test_events_above_the_payload_limit_arrive_whole(max_payload):
    def task():
        # Across the sizes at which a body fits only without its headers.
        for size in [*range(650, 950, 7), 2 * max_payload]:
            look_up("x" * size)
        acp.update_memory({"notes": "é" * max_payload})

    with Server("nats", config=f"max_payload: {max_payload}") as server:
        run = record(NATSSink(server.url), task=task)
        collect(server.url)

    assert_collected(run)
    assert "maximum payload" not in (server.folder / "log").read_text().lower()


def test_a_stream_made_beforehand_may_limit_the_size_of_a_message(server):
    limits = {"name": "tracebus", "subjects": ["tracebus.*"], "max_msg_size": 3000}
    with_jetstream(server.url, lambda jetstream: jetstream.add_stream(**limits))
    run = record(NATSSink(server.url), task=lambda: [look_up("x" * n) for n in (1, 9000, 1)])

    assert collect(server.url)["set_aside"] == 0
    assert_collected(run)


def test_what_a_stream_deletes_while_no_collector_runs_is_counted_once(server):
    limits = {"name": "tracebus", "subjects": ["tracebus.*"], "max_age": 0.1}
    with_jetstream(server.url, lambda jetstream: jetstream.add_stream(**limits))
    counted = 0
    for _ in range(2):
        record(NATSSink(server.url))
        eventually(lambda: stream_info(server.url).state.messages == 0)
        done = cli("collect", server.url, "--dir", "fleet", "--until-empty", "--json")

        deleted = stream_info(server.url).state.last_seq - counted
        assert json.loads(done.stdout)["deleted_unread"] == deleted > 0
        assert "maximum age" in done.stderr and f"At least {deleted} messages" in done.stderr
        counted += deleted


@pytest.mark.parametrize(
    ("limits", "deleted", "cause"),
    [
        ({"max_msgs": 1}, 2, "discard policy old"),
        ({"max_msgs_per_subject": 1, "discard": "new"}, 2, "limit for each subject"),
        ({"retention": "interest"}, 3, "interest retention"),
        ({"max_msgs": 1, "discard": "new"}, 0, None),
        ({}, 0, None),
    ],
)
def test_each_setting_that_deletes_unread_messages_is_named(server, caplog, limits, deleted, cause):
    async def overfill(jetstream):
        await jetstream.add_stream(name="tracebus", subjects=["tracebus.*"], **limits)
        for _ in range(3):
            with contextlib.suppress(APIError):
                await jetstream.publish("tracebus.0", b"x")
        return await report_deletions(jetstream, Address(server.url))

    assert with_jetstream(server.url, overfill) == deleted
    assert cause in caplog.text if cause else not caplog.text


def test_a_stream_with_other_subjects_is_explained_and_not_retried(server):
    with_jetstream(server.url, lambda jetstream: jetstream.add_stream(name="s", subjects=["t.*"]))
    with pytest.raises(ForwardingError, match=r"do not include s\.\*"):
        send_run(tracebus.load_run(record().path), "nats", f"{server.url}?stream=s")


def test_replicas_on_a_single_server_are_explained_and_not_retried(server, caplog):
    run = tracebus.load_run(record().path)
    with pytest.raises(ForwardingError, match="replicas > 1 not supported in non-clustered mode"):
        send_run(run, "nats", f"{server.url}?replicas=3")

    assert "retrying" not in caplog.text
    assert send_run(run, "nats", f"{server.url}?replicas=1") == 4


def test_an_export_fills_in_what_an_outage_lost(server):
    sink = NATSSink(server.url, retry_for=0)
    with acp.session(sinks=[sink], drain_timeout=60) as run:
        work("before")
        assert tracebus.flush(60)
        server.kill()
        work("lost" * 300_000)
        assert tracebus.flush(60)
        server.start()
        sink._retrier.seconds = 60
        work("after")
    assert run.subscriptions[0].statistics().failed == 9
    counts = collect(server.url)
    assert (counts["steps"], counts["truncated_runs"], counts["deleted_unread"]) == (8, 1, 0)
    assert only_folder("fleet").meta["truncated"]

    for _ in range(2):
        assert send_run(tracebus.load_run(run.path), "nats", server.url) == 12
    counts = collect(server.url)

    assert_collected(run)
    assert (counts["steps"], counts["duplicate_steps"]) == (4, 20)


def test_a_worker_and_a_collector_outlast_a_restart_of_their_server(server):
    def task():
        work("before")
        eventually(lambda: lines_in("fleet") == 4, seconds=60)
        server.kill()
        work("during")
        server.start()

    with collector(server.url, "fleet"):
        run = record(NATSSink(server.url), task=task)
        eventually(lambda: only_folder("fleet").meta["end_time"], seconds=60)

    assert_collected(run)


def test_collectors_share_the_runs_by_partition(server):
    sink = NATSSink([server.url], stream="shared")
    runs = [record(sink) for _ in range(24)]
    with collector(server.url, "one", "--stream", "shared", "--partition", "1/2") as first:
        collect(server.url, "--stream", "shared", "--partition", " 2 / 2 ", directory="two")
        eventually(lambda: stream_info(server.url, "shared").state.messages == 0, seconds=60)
        again = cli("collect", server.url, "--dir", "one", exit_code=2)
        rival = cli("collect", server.url, "--stream", "shared", "--until-empty", exit_code=2)
        first.send_signal(signal.SIGTERM)
        counts = json.loads(first.communicate(timeout=60)[0])

    assert "Another collector is writing" in again.stderr
    assert "Another collector is reading" in rival.stderr
    assert first.returncode == 0 and 0 < counts["runs"] == 24 - len(folders("two")) < 24
    for run in runs:
        assert_collected(run, ("one", "two")[partition_of(run.id) % 2])


def test_a_bad_message_is_counted_and_the_stream_goes_on(server):
    def task():
        assert tracebus.flush(60)
        subject = f"tracebus.{partition_of(only_folder().path.name)}"
        for body in (b"", b"\xff not JSON"):
            with_jetstream(server.url, lambda jetstream: jetstream.publish(subject, body))  # noqa: B023
        work()

    run = record(NATSSink(server.url), task=task)

    assert collect(server.url)["set_aside"] == 2
    assert_collected(run)
    assert stream_info(server.url).state.messages == 0


def test_nothing_is_acknowledged_while_the_disk_refuses_it(server):
    with acp.session(sinks=[NATSSink(server.url)], drain_timeout=60) as run:
        assert tracebus.flush(60)
        collect(server.url)
        obstacle = Path("fleet", run.id, ".partial")
        obstacle.mkdir()
        work()
    waiting = stream_info(server.url).state.messages

    with collector(server.url, "fleet") as running:
        assert "Is a directory" in running.stderr.readline()
        assert stream_info(server.url).state.messages == waiting > 0
        obstacle.rmdir()
        eventually(lambda: stream_info(server.url).state.messages == 0, seconds=60)

    assert_collected(run)


def test_a_login_and_tls_pass_through_and_stay_out_of_logs(caplog):
    caplog.set_level(logging.DEBUG)
    certificate, key = make_certificate()
    config = f"""
        authorization {{ user: me, password: "hunter2/@," }}
        tls {{ cert_file: "{certificate}", key_file: "{key}", ca_file: "{certificate}"
               verify: true, timeout: 30 }}
    """
    context = ssl.create_default_context(cafile=certificate)
    context.load_cert_chain(certificate, key)
    with Server("nats", config=config) as server:
        host, files = f"localhost:{server.port}", f"?ca={certificate}&cert={certificate}&key={key}"
        run = record(NATSSink(f"tls://{host}", user="me", password="hunter2/@,", tls=context))
        collect(f"tls://me:hunter2%2F%40%2C@{host}{files}")
        with pytest.raises(ForwardingError, match="Authorization Violation") as refused:
            send_run(tracebus.load_run(run.path), "nats", f"tls://me:hunter2@{host}{files}")

    assert_collected(run)
    assert "hunter2" not in caplog.text + str(refused.value) + only_folder().everything()


def test_an_nkey_logs_in():
    seed = nkeys.encode_seed(bytes(range(32)), nkeys.PREFIX_BYTE_USER)
    public = nkeys.from_seed(bytearray(seed)).public_key.decode()
    Path("user.nk").write_bytes(seed)
    with Server("nats", config=f"authorization {{ users: [{{ nkey: {public} }}] }}") as server:
        run = record(NATSSink(server.url, nkeys_seed="user.nk"))

    assert run.subscriptions[0].statistics().delivered == 11


SEED = nkeys.encode_seed(bytes(range(32)), nkeys.PREFIX_BYTE_USER).decode()
JWT_PART = "-----BEGIN NATS USER JWT-----\nhunter2\n------END NATS USER JWT------\n"
SEED_PART = f"-----BEGIN USER NKEY SEED-----\n{SEED}\n------END USER NKEY SEED------\n"


@pytest.mark.parametrize(
    ("content", "url", "options", "cause"),
    [
        (SEED_PART, "a.invalid?creds=file", {}, "both a user's JWT and its seed"),
        (JWT_PART, "a.invalid?creds=file", {}, "both a user's JWT and its seed"),
        (JWT_PART + SEED_PART.replace(SEED, "hunter2"), "a.invalid?creds=file", {}, "its seed"),
        (JWT_PART + SEED_PART.replace("\n", "\r\n"), "a.invalid?creds=file", {}, "carriage"),
        ("", "a.invalid", {"user_credentials": UserString(SEED_PART)}, "both a user's JWT"),
        ("", "a.invalid", {"user_credentials": JWT_PART + SEED_PART}, "does not exist"),
        ("", "a.invalid", {"user_credentials": ("file", SEED)}, "does not exist"),
        ("", "a.invalid", {"nkeys_seed": SEED}, "does not exist"),
    ],
)
def test_unusable_credentials_fail_at_the_start_and_are_not_repeated(content, url, options, cause):
    Path("file").write_bytes(content.encode())
    with pytest.raises(ValueError, match=cause) as refused:
        NATSSink(f"nats://{url}", **options)
    assert "hunter2" not in str(refused.value) and SEED[:24] not in str(refused.value)


@pytest.mark.parametrize(
    ("login", "options", "cause"),
    [
        ("", {"nkeys_seed_str": SEED[:24]}, "nkeys: invalid seed"),
        ("", {"user": "hunter2"}, "Authorization Violation"),
        (":hunter2@", {}, "Authorization Violation"),
    ],
)
def test_half_a_login_is_counted_and_explained_but_not_repeated(caplog, login, options, cause):
    with Server("nats", "--user", "me", "--pass", "hunter2") as server:
        run = record(NATSSink(server.url.replace("//", f"//{login}"), retry_for=0, **options))

    assert run.subscriptions[0].statistics().failed == 11
    assert cause in caplog.text
    assert "hunter2" not in caplog.text and SEED[:24] not in caplog.text


def test_whole_credentials_are_taken_in_each_form():
    for name, content in (("creds", JWT_PART + SEED_PART), ("jwt", "hunter2"), ("seed", SEED)):
        Path(name).write_text(content)
    for creds in ("creds", Path("creds"), UserString(JWT_PART + SEED_PART), ("jwt", "seed")):
        NATSSink("nats://a.invalid", user_credentials=creds)
    NATSSink("nats://a.invalid", nkeys_seed_str=f"{SEED}\n")


def test_a_token_in_the_url_logs_in():
    with Server("nats", "--auth", "hunter2") as server:
        run = record(NATSSink(server.url.replace("//", "//hunter2@")))
        refused = cli("collect", server.url.replace("//", "//hunter22@"), exit_code=2)

    assert run.subscriptions[0].statistics().delivered == 11
    assert "Authorization Violation" in refused.stderr and "hunter2" not in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "No NATS server is named"),
        (["http://a.invalid"], "must start with nats:// or tls://"),
        (["nats://a.invalid", "fleet"], "Name the folder with --dir"),
        (["nats://a.invalid", "--partition", "0/2"], "K counts from 1"),
        (["nats://a.invalid", "--stream", "a b"], "stream's name"),
        (["nats://a.invalid", "--dir", "file"], "cannot be written to"),
    ],
)
def test_a_mistake_in_the_command_is_explained(arguments, cause):
    Path("file").touch()
    error = cli("collect", *arguments, exit_code=2).stderr
    assert cause in error and "Traceback" not in error


def test_an_export_that_a_collector_would_set_aside_is_refused():
    run = record()
    (run.path / "snapshots" / "snap_001 copy.json").write_text("{}")
    with pytest.raises(ForwardingError, match="would refuse the name 'snap_001 copy'"):
        send_run(tracebus.load_run(run.path), "nats", "nats://a.invalid")


def test_a_misspelt_option_is_refused():
    with pytest.raises(ValueError, match="pasword is no option"):
        NATSSink("nats://a.invalid", pasword="x")


@pytest.mark.parametrize(
    ("limits", "mebibytes"),
    [("", 1024), (", max_file: 100MB", 64), (", disk_max_stream_bytes: 10MB", 8)],
)
def test_an_account_that_requires_a_size_gets_a_stream_that_fits(limits, mebibytes, caplog):
    account = f"jetstream: {{max_bytes_required: true{limits}}}, users: [{{user: u, password: p}}]"
    with Server("nats", config=f"accounts: {{A: {{{account}}}}}") as server:
        url = server.url.replace("//", "//u:p@")
        run = record(NATSSink(url))
        assert stream_info(url).config.max_bytes == mebibytes * 2**20
        collect(url)
    assert_collected(run)
    assert f"room for {mebibytes} MiB" in caplog.text
