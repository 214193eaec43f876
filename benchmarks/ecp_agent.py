"""The agent that ecp_server.py measures, on either SDK: ecp_agent.py plain|async stdio|http."""

import sys

import ecp


def answer(text):
    calls = [{"name": "echo", "arguments": {"text": text}}]
    return ecp.Result(public_output=f"Echo: {text}", evaluation_context="Echoed.", tool_calls=calls)


@ecp.agent(name="Echo")
class Echo:
    if sys.argv[1] == "plain":

        @ecp.on_step
        def step(self, text):
            return answer(text)

    else:

        @ecp.on_step
        async def step(self, text):
            return answer(text)


if sys.argv[2] == "stdio":
    ecp.serve(Echo())
else:
    ecp.serve_http(Echo(), port=0)
