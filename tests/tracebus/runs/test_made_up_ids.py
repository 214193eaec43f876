"""`diff` passes over what a provider made up and what was ignored, and over nothing else."""

import json

import openai
import pytest
from recorded import cli, folders, program
from wire_server import WireServer, completion, json_reply

import tracebus
from tracebus.analysis import diff_runs


def same(agent, first, second, **options):
    runs = []
    for arguments in (first, second):
        with tracebus.session() as run:
            agent(*arguments)
        runs.append(tracebus.load_run(run.path))
    return diff_runs(*runs, **options).same


def tool_loop(ids, customer="C-1", results="ab"):
    function = {"name": "find", "arguments": json.dumps({"id": customer})}
    asking = completion(None) | {"id": f"chatcmpl-{ids[0]}"}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    asking["choices"][0]["message"]["tool_calls"] = calls
    with WireServer() as server:
        server.play(json_reply(asking), json_reply(completion("Done")))
        with tracebus.instrument(openai.OpenAI(api_key="dummy", base_url=server.url)) as client:
            messages = [{"role": "user", "content": "Hi"}]
            messages += [
                client.chat.completions.create(model="m", messages=messages).choices[0].message
            ]
            for each, result in zip(ids[:: 1 if results == "ab" else -1], "ab", strict=True):
                messages += [{"role": "tool", "tool_call_id": each, "content": result}]
            client.chat.completions.create(model="m", messages=messages)


LONG, OTHER = ["call_Zq7Xw2Lp9Rt4", "call_Vb6Nm1Kc8Hd3"], ["call_Ab3xCd4yEf5z", "call_Gh6wIj7vKl8u"]


@pytest.mark.parametrize(("ids", "others"), [(LONG, OTHER), (["1", "2"], ["3", "4"])])
def test_a_providers_ids_do_not_count_but_what_they_link_does(ids, others):
    assert same(tool_loop, [ids], [others])
    assert not same(tool_loop, [ids], [others, "C-1", "ba"])


def test_an_id_that_the_agent_chose_counts():
    assert not same(tool_loop, [LONG, "cus_Zq7Xw2Lp9Rt4"], [OTHER, "cus_Ab3xCd4yEf5z"])
    assert not same(tool_loop, [["1", "2"], "1"], [["3", "4"], "3"])


def ticketing(ticket, prompt="{made}", earlier=""):
    tracebus.tool("greet")(len)(earlier)
    made = tracebus.tool("open")(lambda: {"ticket_id": ticket})()
    tracebus.llm_wrapper("ask")(lambda text: "Done")(
        prompt.format(made=json.dumps(made), id=ticket)
    )


def test_an_ignored_value_is_ignored_in_later_text():
    ignore = {"ignore": ["ticket_id"]}
    assert not same(ticketing, ["T-10001"], ["T-10002"])
    assert same(ticketing, ["T-10001", "See {id}."], ["T-10002", "See {id}."], **ignore)
    assert same(ticketing, [7], [8], **ignore)
    assert same(ticketing, ["pending", "pending"], ["shipped", "pending"], **ignore)
    assert not same(ticketing, [7, "Refund {id} euros"], [8, "Refund {id} euros"], **ignore)
    assert not same(ticketing, ["T-10001", "Close {id}"], ["T-10002", "Open {id}"], **ignore)
    assert not same(ticketing, ["T-10001", "", "T-10001"], ["T-10002", "", "T-10002"], **ignore)


def test_what_a_recorded_program_printed_counts():
    for amount in ("42.5", "4250.0"):
        cli("record", "--", *program(f"print('Refunded {amount}')"))
    assert "4250" in cli("diff", *(folder.path for folder in folders()), exit_code=1).stdout
