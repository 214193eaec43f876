"""A recorded call answers only its own function, wherever that has moved."""

import json
import sys
import textwrap
from pathlib import Path

import pytest
from recorded import Folder, cli, only_folder, run_command

import tracebus


class Users:
    @tracebus.tool
    def get(self, id):
        return "a user"


class Orders:
    @tracebus.tool
    def get(self, id):
        return "an order"


class Table:
    @tracebus.tool
    def get(self, id):
        return type(self).__name__

    @classmethod
    @tracebus.tool
    def count(cls):
        return cls.__name__


class Carts(Table):
    pass


class Bills(Table):
    pass


class Left:
    def read(self, id):
        return "left"


class Right:
    def read(self, id):
        return "right"


NAMESAKES = {
    "methods": (lambda: Users().get(1), lambda: Orders().get(1)),
    "an inherited method": (lambda: Carts().get(1), lambda: Bills().get(1)),
    "an inherited class method": (Carts.count, Bills.count),
    "bound methods": (
        lambda: tracebus.tool(Left().read)(1),
        lambda: tracebus.tool(Right().read)(1),
    ),
}
namesakes = pytest.mark.parametrize(("first", "second"), NAMESAKES.values(), ids=NAMESAKES)


def forget_identities(run, change=lambda line: None):
    """Make the run look as format 1 first stored it."""
    lines = Folder(run.path).steps
    for line in lines:
        del line["replay"]["identity"]
        change(line)
    (run.path / "steps.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


@namesakes
def test_functions_of_one_name_get_their_own_results(first, second):
    with tracebus.session() as run:
        results = [first(), second()]
    with tracebus.replay(run):
        assert [second(), first()] == results[::-1]


@namesakes
def test_a_function_does_not_get_the_result_of_its_namesake(first, second):
    with tracebus.session() as run:
        first()
    message = r"This is .*, but the recording has "
    with pytest.raises(tracebus.ReplayDivergence, match=message), tracebus.replay(run):
        second()


def test_a_recording_without_identities_replays_and_says_when_it_cannot_tell(caplog):
    with tracebus.session() as run:
        results = [Users().get(1), Orders().get(1)]
    forget_identities(run)
    with tracebus.replay(run):
        assert Users().get(1) == results[0] and not caplog.text
        assert Orders().get(1) == results[1]
    assert "Several functions are named get" in caplog.text


def write_module(path, source):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("import tracebus\n" + textwrap.dedent(source))


def record_then_replay(before, after, exit_code=0):
    """Each is a program's last line. Only a call that runs for real prints "ran"."""
    start = "import tracebus; tracebus.init(); "
    assert run_command([sys.executable, "-c", start + before]).stdout == "ran\nfound\n"
    done = cli(
        "replay", only_folder().path, "--", sys.executable, "-c", start + after, exit_code=exit_code
    )
    assert done.stdout == ("" if exit_code else "found\n")
    return done.stderr


GET = "@tracebus.tool\ndef get(id):\n    print('ran')\n    return 'found'\n"
METHOD = "class {}:\n" + textwrap.indent(GET.replace("(id)", "(self, id)"), "    ")


def test_a_function_that_moved_into_a_package_matches_in_silence():
    for path in ("users.py", "app/users.py", "app/orders.py"):
        write_module(path, GET)
    after = "from app import orders, users; print(users.get(1))"
    assert "takes" not in record_then_replay("import users; print(users.get(1))", after)


def test_a_function_whose_module_or_class_was_renamed_matches_with_a_warning():
    write_module("users.py", METHOD.format("Users"))
    write_module("people.py", METHOD.format("People"))
    before = "import users; print(users.Users().get(1))"
    said = record_then_replay(before, "import people; print(people.People().get(1))")
    assert "takes people:People.get for the recorded users:Users.get" in said


@pytest.mark.parametrize("loaded", ["users", "people"])
def test_a_move_is_not_assumed_while_the_name_is_ambiguous(loaded):
    for path in ("users.py", "people.py", "orders.py"):
        write_module(path, GET)
    after = f"import {loaded}, orders; print(orders.get(1))"
    said = record_then_replay("import users; print(users.get(1))", after, exit_code=1)
    assert "This is orders:get, but the recording has users:get" in said


def test_a_stub_that_was_given_the_name_stands_for_the_recorded_function(caplog):
    @tracebus.tool
    def search(query):
        return "found"

    with tracebus.session() as run:
        search("otters")
    with tracebus.replay(run):
        assert tracebus.tool("search")(lambda query: pytest.fail())("otters") == "found"
    assert "for the recorded" in caplog.text


class Fares:
    @staticmethod
    @tracebus.tool
    def static(cls):
        return cls

    def bound(self, cls):
        return cls


def title(cls):
    """Text has a method of this name."""
    return cls


@pytest.mark.parametrize(
    "fare",
    [
        tracebus.tool(title),
        tracebus.tool(lambda self: self),
        Fares.static,
        tracebus.tool(Fares().bound),
    ],
)
def test_an_argument_that_is_only_named_like_a_receiver_is_stored_and_matched(fare):
    with tracebus.session() as run:
        fare("economy"), fare("first")
    inputs = [list(given.values()) for given in Folder(run.path).column("input")]
    assert inputs == [["economy"], ["first"]]
    with tracebus.replay(run):
        assert [fare("first"), fare("economy")] == ["first", "economy"]


def test_a_class_that_is_passed_as_cls_is_an_argument():
    with tracebus.session() as run:
        tracebus.tool(lambda cls: 1)(Users)
    assert Folder(run.path).column("input") == [{"cls": f"<class {__name__}.Users>"}]


def test_a_function_that_becomes_a_method_later_does_not_store_its_object():
    def find(self, id):
        return id

    class Client:
        pass

    Client.find = tracebus.tool(find)
    with tracebus.session() as run:
        Client().find(1)
    assert Folder(run.path).column("input") == [{"id": 1}]


def test_a_recording_that_dropped_such_an_argument_still_replays():
    fare = tracebus.tool("fare")(lambda cls, seats: 100)
    with tracebus.session() as run:
        fare("economy", 2)
    forget_identities(run, lambda line: line["input"].pop("cls"))
    with tracebus.replay(run) as replay:
        assert fare("economy", 2) == 100
    assert replay.unused == []
