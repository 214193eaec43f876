"""Programs that gevent has patched, before or after they import tracebus."""

import json
import textwrap

import httpx2
import pytest
from bundles import call, each, write_bundle
from ecp_clients import Child, line, listening, step
from receiver import Receiver
from recorded import folders, only_folder, program, run_program

PATCH = "from gevent import monkey; monkey.patch_all()\n"
# agent_runtime imports ssl by way of asyncio, and gevent warns of patching after that.
IMPORT = "import tracebus, ecp; tracebus.session, tracebus.subscribe, ecp.serve\n"
COMMON = "import asyncio, gevent, os, time\n"


@pytest.fixture(params=["patched first", "imported first"])
def source(request):
    start = PATCH + IMPORT if request.param == "patched first" else IMPORT + PATCH
    return lambda text: start + COMMON + textwrap.dedent(text)


@pytest.fixture
def run(source):
    def run(text, **options):
        done = run_program(source(text), **options)
        assert done.stderr == ""
        return done.stdout

    return run


def test_django_queries_go_on_beside_sessions_in_many_greenlets(run):
    run("""
        import django
        from django.conf import settings
        from django.db import connection

        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite"}
        settings.configure(DATABASES={"default": database})
        django.setup()

        @tracebus.tool
        def query(number):
            gevent.sleep(0.001)
            with connection.cursor() as cursor:
                return cursor.execute("select %s", [number]).fetchone()[0]

        def request(number):
            plain, awaited = [], []

            async def sink(event):
                awaited.append(event.seq)

            sinks = [lambda event: plain.append(event.seq), sink]
            with tracebus.session(sinks=sinks, durability="step", drain_timeout=60):
                assert [query(number), query(number)] == [number] * 2
            assert plain == awaited == [1, 2, 3, 4, 5, 6]
            connection.close()

        for _ in range(2):
            gevent.joinall([gevent.spawn(request, n) for n in range(25)], raise_error=True)
        asyncio.run(asyncio.sleep(0))
    """)
    outputs = sorted(folder.column("output") for folder in folders())
    assert outputs == sorted([[n, n] for n in range(25)] * 2)


def test_other_greenlets_run_while_one_waits_for_a_sink(run):
    run("""
        released = []

        def sink(event):
            while not released:
                time.sleep(0.001)

        with tracebus.session(sinks=[sink], drain_timeout=60) as session:
            gevent.spawn(released.append, True)
        assert session.subscriptions[0].statistics().delivered == 2
    """)


def test_the_threads_of_sinks_leave_no_descriptors(run):
    run("""
        def request():
            with tracebus.session(sinks=[lambda event: time.sleep(0.001)]):
                pass
            tracebus.flush()
            return len(os.listdir("/proc/self/fd"))

        first, *_, last = [request() for _ in range(30)]
        assert last < first + 15, (first, last)
    """)


def test_exit_writes_the_run_and_drains_a_webhook(run):
    with Receiver() as hook:
        forward = {"TRACEBUS_FORWARD": f"webhook+{hook.url.replace('127.0.0.1', 'localhost')}/hook"}
        run("tracebus.init(); tracebus.tool(abs)(-1)", env=forward)
    events = [event for request in hook.requests for event in json.loads(request.content)["events"]]
    assert [event["seq"] for event in events] == [1, 2, 3, 4]
    assert (only_folder().meta["status"], only_folder().column("output")) == ("success", [1])


def test_a_forked_worker_records_too(run):
    run("""
        def request(number):
            with tracebus.session():
                tracebus.tool(abs)(number)

        request(1)
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
        request(2)
    """)
    assert sorted(folder.column("output") for folder in folders()) == [[1], [2], [2]]


@pytest.mark.parametrize("engine", ["in-process", "isolated", "go"])
def test_flows_run_in_several_greenlets_at_once(run, engine, request):
    options = {"isolated": True} if engine == "isolated" else {}
    if engine == "go":
        options["binary"] = request.getfixturevalue("go_binary")
    nodes = {"a": each("plain", concurrency=2), "plain": call("plain", item="$.item")}
    write_bundle({**nodes, "b": call("awaited")}, ["a", "b"])
    run(f"""
        from agent_runtime import Runtime

        runtime, started = Runtime(**{options!r}), set()

        @runtime.tool("plain")
        def plain(item):
            started.add(item)
            while len(started) < 4:  # Those of the other greenlet's run too.
                time.sleep(0.001)
            return {{"sum": asyncio.run(asyncio.sleep(0, item))}}

        @runtime.tool("awaited")
        async def awaited():
            return await asyncio.to_thread(asyncio.run, asyncio.sleep(0.001, {{"done": True}}))

        def request(items):
            callers = set()
            with tracebus.session():
                on_event = lambda event: callers.add(gevent.getcurrent())
                output = runtime.run("test.agent", {{"items": items}}, on_event)
            assert output == {{"result": {{"done": True}}}} and callers == {{gevent.getcurrent()}}

        runtime.validate("test.agent")
        gevent.joinall([gevent.spawn(request, [n, -n]) for n in (1, 2)], raise_error=True)
        try:
            runtime.run("missing.agent")
        except RuntimeError as error:
            assert "missing.agent" in str(error)
        else:
            raise AssertionError("a missing bundle ran")
    """)
    assert [folder.meta["status"] for folder in folders()] == ["success"] * 2


@pytest.mark.parametrize("isolated", [False, True])
def test_killing_a_greenlet_cancels_its_flow(run, isolated):
    write_bundle({"a": call("hang")})
    printed = run(f"""
        from agent_runtime import Runtime

        runtime, started = Runtime(isolated={isolated}), []

        @runtime.tool("hang")
        async def hang():
            try:
                started.append(True)
                await asyncio.sleep(100)
            finally:
                print("cancelled")

        request = gevent.spawn(runtime.run, "test.agent")
        while not started:
            gevent.sleep(0.001)
        request.kill()
        print("killed")
    """)
    assert printed == "cancelled\nkilled\n"


AGENT = """
    @ecp.agent(name="echo")
    class Agent:
        @ecp.on_step
        {kind} step(self, text):
            {pause}
            return ecp.Result(public_output=tracebus.tool(str.upper)(text))

    ecp._sigterm._GRACE_SECONDS = 99  # A busy machine must not meet the deadline.
    tracebus.init()
"""
AGENTS = {
    "plain": AGENT.format(kind="def", pause="asyncio.run(asyncio.sleep(0.001))"),
    "async": AGENT.format(kind="async def", pause="await asyncio.sleep(0.001)"),
}


@pytest.mark.parametrize("hook", AGENTS)
@pytest.mark.parametrize("ending", ["end of input", "SIGTERM"])
def test_an_ecp_agent_answers_on_stdio(source, hook, ending):
    with Child(program(source(AGENTS[hook] + "    ecp.serve(Agent())"))) as child:
        assert [child.say(text) for text in "ab"] == ["A", "B"]
        if ending == "SIGTERM":
            child.terminate()
            child.wait()
        assert child.communicate() == (b"", b"") and child.returncode == 0
    assert only_folder().column("phase").count("tool") == 2


@pytest.mark.parametrize("hook", AGENTS)
def test_an_ecp_agent_answers_on_http_until_sigterm(source, hook):
    serve = "    ecp.serve_http(Agent(), port=0)"
    with listening(program(source(AGENTS[hook] + serve))) as child:
        replies = [httpx2.post(child.url, content=line(step(text)), timeout=60) for text in "ab"]
        assert [reply.json()["result"]["public_output"] for reply in replies] == ["A", "B"]
        child.terminate()
        assert (child.stderr.read(), child.wait()) == (b"", 0)
    assert only_folder().column("phase").count("tool") == 2


def test_a_flow_runs_in_the_last_exit_handler_and_its_loop_then_stands_still():
    write_bundle({"a": call("tick")})
    source = """
        import asyncio, atexit
        atexit.register(lambda: print(runtime.run("test.agent")))

        from agent_runtime import Runtime

        runtime, turns = Runtime(), []

        def spin():
            turns.append(None)
            asyncio.get_running_loop().call_later(0.001, spin)

        @runtime.tool("tick")
        async def tick():
            spin()
            return {}

        class Watcher:
            def __del__(self):
                before = len(turns)
                monkey.get_original("time", "sleep")(0.1)
                print(len(turns) - before)

        runtime.run("test.agent")
        atexit.register(id, Watcher())
    """
    assert run_program(PATCH + textwrap.dedent(source)).stdout == "{'result': {}}\n0\n"


def test_a_sink_and_the_program_may_make_their_first_hubs_at_once(run):
    """Making a hub must import nothing, or two threads that do it together can deadlock."""
    run("""
        import importlib

        imported, import_module = [], importlib.import_module

        def sink(event):
            def note(name):
                if gevent.getcurrent() is sinks_own:
                    imported.append(name)
                return import_module(name)

            sinks_own, importlib.import_module = gevent.getcurrent(), note
            time.sleep(0.001)
            importlib.import_module = import_module

        with tracebus.session(sinks=[sink], drain_timeout=60):
            pass
        assert imported == [], imported
    """)
