"""Real Celery, gunicorn and uWSGI workers, recycled and shut down with events still to forward."""

import contextlib
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import httpx2
import pytest
from receiver import ClosedPort, Receiver
from recorded import eventually, folders, run_program
from requirements import require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")

JOB = """
    import tracebus

    def job():
        with tracebus.session():
            tracebus.tool(abs)(-1)
"""


@pytest.fixture
def hook(monkeypatch):
    """So slow to answer that a worker is always left with something to send."""
    with Receiver() as receiver:
        receiver.default = lambda request: time.sleep(0.2) or 200
        monkeypatch.setenv("TRACEBUS_FORWARD", f"webhook+{receiver.url}/hook")
        yield receiver


def write(name, *parts):
    Path(name).write_text("".join(map(textwrap.dedent, parts)), encoding="utf-8")


def assert_all_forwarded(hook, runs, after=0):
    assert [folder.meta["status"] for folder in folders()[after:]] == ["success"] * runs
    for folder in folders()[after:]:
        numbers = [event["seq"] for event in hook.events() if event["run_id"] == folder.path.name]
        assert numbers == list(range(1, 3 + 2 * len(folder.steps)))


@contextlib.contextmanager
def running(command, **options):
    """A server that is asked to shut down, and waited for, at the end of the block."""
    with subprocess.Popen(command, **options) as server:
        try:
            yield
        finally:
            server.terminate()
            try:
                server.wait(60)
            finally:
                server.kill()


def test_celery_workers(hook):
    tasks = """
        import celery.signals

        app = celery.Celery(broker="filesystem://")
        app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue"}
        app.conf.worker_enable_remote_control = False

        @app.task
        def work():
            job()
            with open("done", "a") as file:
                file.write(".")

        @celery.signals.worker_process_init.connect
        def open_a_run_that_lasts_as_long_as_the_worker(**_):
            tracebus.init()

        @celery.signals.worker_ready.connect
        def send(**_):
            for _ in range(3):
                work.delay()
    """
    write("tasks.py", JOB, tasks)
    Path("queue").mkdir()
    Path("done").touch()
    options = "--concurrency 1 --max-tasks-per-child 2 --without-mingle --without-gossip"
    with running([sys.executable, "-m", "celery", "-q", "-A", "tasks", "worker", *options.split()]):
        eventually(lambda: Path("done").read_text() == "...", seconds=90)
    assert_all_forwarded(hook, runs=3 + 2)


def gunicorn(fd):
    options = f"--bind fd://{fd} --max-requests 2 --preload --no-control-socket app"
    return [sys.executable, "-m", "gunicorn", *options.split()]


def uwsgi(fd):
    """Debian's build, which has a Python of its own and borrows our packages."""
    program = shutil.which("uwsgi_python{}{}".format(*sys.version_info))
    require(program, "uWSGI for this Python is missing: install uwsgi-plugin-python3")
    options = f"--http-socket fd://{fd} --master --enable-threads --die-on-term --need-app"
    recycling = "--max-requests 2 --min-worker-lifetime 0"
    paths = [f"--pythonpath={path}" for path in sys.path if not path.startswith(sys.base_prefix)]
    return [program, *options.split(), *recycling.split(), *paths, "--wsgi-file", "app.py"]


def serve_three_requests(server):
    """The third goes to a new worker."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        with running(server(fd), pass_fds=[fd]):
            for _ in range(3):
                assert httpx2.get(url, timeout=60).status_code == 200


@pytest.mark.parametrize("server", [gunicorn, uwsgi])
def test_web_workers_of_a_master_that_has_recorded(hook, server):
    app = """
        job()
        assert tracebus.flush(60)

        def application(environ, start_response):
            job()
            start_response("200 OK", [("Content-Length", "0")])
            return []
    """
    write("app.py", JOB, app)
    serve_three_requests(server)
    assert_all_forwarded(hook, runs=1 + 3)


@pytest.mark.parametrize("then", ["", "assert tracebus.flush(60)"])
def test_a_uwsgi_worker_continues_the_run_of_its_master_in_one_of_its_own(hook, then):
    app = f"""
        import tracebus

        tracebus.init()
        {then}

        def application(environ, start_response):
            tracebus.tool(abs)(-1)
            start_response("200 OK", [("Content-Length", "0")])
            return []
    """
    write("app.py", app)
    serve_three_requests(uwsgi)
    assert [len(folder.steps) for folder in folders()] == [0, 2, 1]
    assert folders()[0].meta["status"] == "active"  # uWSGI's master runs no Python as it exits.
    assert_all_forwarded(hook, runs=2, after=1)


def test_flush_in_uwsgis_master_waits_until_our_threads_rest():
    app = """
        import hashlib, time, tracebus
        from tracebus.concurrency import BackgroundCall, unlimited_pool

        began = time.monotonic()
        work = unlimited_pool.start(BackgroundCall(hashlib.pbkdf2_hmac, "sha256", b"", b"", 10**6))
        tracebus.flush()
        assert work.done.is_set or time.monotonic() - began >= 5

        def application(environ, start_response):
            start_response("200 OK", [("Content-Length", "0")])
            return []
    """
    write("app.py", app)
    serve_three_requests(uwsgi)


@pytest.mark.parametrize("imported", ["before the fork", "after the fork"])
def test_a_child_that_leaves_by_os_exit(hook, imported):
    write("jobs.py", JOB)
    run_program(f"""
        import os
        {"import jobs; jobs.tracebus.session" if imported == "before the fork" else ""}
        if os.fork() == 0:
            import jobs
            jobs.job()
            os._exit(3)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
    """)
    assert_all_forwarded(hook, runs=1)


def test_a_worker_counts_what_it_could_not_deliver():
    write("jobs.py", JOB)
    source = """
        import billiard, jobs, os, tracebus
        from tracebus.sinks import WebhookSink

        def work():
            tracebus.subscribe(WebhookSink(os.environ["URL"]), drain_timeout=0.1)
            jobs.job()

        worker = billiard.Process(target=work)
        worker.start()
        worker.join()
    """
    with ClosedPort() as port:
        done = run_program(source, env={"URL": f"http://{port.address}/hook"})
    assert "dropped 4 events" in done.stderr


def test_a_child_that_fails_by_os_exit_is_no_success():
    run_program("""
        import os, tracebus
        if os.fork() == 0:
            tracebus.init()
            os._exit(1)
        os.wait()
    """)
    assert [folder.meta["status"] for folder in folders()] == ["active"]
