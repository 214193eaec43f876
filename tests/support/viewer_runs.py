"""Real recordings for the tests of the viewer, the reports and tail. Only the model is scripted."""

import contextlib
import json
import subprocess
import time

from recorded import program

import acp

# Each would act if it were taken for HTML, Markdown or a terminal's command.
HOSTILE = (
    "</script><script>window.hijacked=1</script><img src=x onerror='window.hijacked=1'><!--"
    "<script> ``` `![x](x.png)\n```\n# heading \x1b[2J\x1b]0;title\x07\x9b31m\u202e"
)


def reply(text, call=None, model="gpt-4o-mini"):
    message = {"role": "assistant", "content": text}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return {"model": model, "choices": [{"message": message}], "usage": usage}


def book_trip(*, city="Oslo", card_works=False, insured=False, pause=0.0, **session):
    """Steps: 1 plan, 2 ask, 3 research, 4 weather (retry), 5 weather, 6 read, 7 ask, 8 pay."""
    outages = [TimeoutError("no answer from the weather service")]

    @acp.llm_wrapper
    def ask(messages, temperature=0.2):
        time.sleep(3 * pause)
        if len(messages) == 2:
            return reply("Let me look at the weather.", ("weather", {"city": city}))
        return reply(f"Book the {city} trip and bring an umbrella.")

    @acp.tool(retry_policy=1)
    def weather(city):
        time.sleep(pause)
        if outages:
            raise outages.pop()
        return {"city": city, "days": [{"day": day, "sky": "drizzle"} for day in range(1, 31)]}

    @acp.tool
    def insure(plan):
        return {"policy": "P-7"}

    @acp.tool
    def pay(amount, account):
        time.sleep(pause)
        if not card_works:
            raise PermissionError("the card was declined")
        return "paid"

    messages = [
        {"role": "system", "content": "You plan trips."},
        {"role": "user", "content": f"Plan a weekend in {city} for two, by train."},
    ]
    with (
        contextlib.suppress(PermissionError),
        acp.session(**{"agent_version": "trips-1"} | session) as run,
        acp.step("act", name="plan"),
    ):
        acp.update_memory({"city": city, "notes": []})
        messages.append(ask(messages)["choices"][0]["message"])
        with acp.step("act", name="research"):
            forecast = weather(city)["days"][0]
            with acp.step("observe", {"page": "guide"}, name="read") as step:
                step.set_output("summary", "fjords and saunas")
                acp.update_memory({"city": city, "notes": ["pack boots"]})
        messages.append({"role": "tool", "tool_call_id": "call_1", "content": json.dumps(forecast)})
        ask(messages)
        if insured:
            insure("basic")
        pay(420, account=1234567890123456789)
    return run


def hostile_run():
    """Hostile text in every place that a run can hold text. Steps: 1 a model call, 2 a failure."""

    @acp.llm_wrapper(name=HOSTILE)
    def ask(messages):
        return reply(HOSTILE, (HOSTILE, {HOSTILE: HOSTILE}), model=HOSTILE)

    @acp.tool(name=HOSTILE)
    def fetch(page):
        raise ValueError(HOSTILE)

    picture = {"type": "image_url", "image_url": {"url": "tracker.png"}}
    session = acp.session(HOSTILE, HOSTILE, tags=[HOSTILE], metadata={HOSTILE: HOSTILE})
    with contextlib.suppress(ValueError), session as run:
        acp.update_memory({HOSTILE: HOSTILE})
        ask([{"role": HOSTILE, "content": [{"type": "text", "text": HOSTILE}, picture]}])
        acp.update_memory({HOSTILE: HOSTILE * 2, "__proto__": {"toString": 1}})
        fetch({HOSTILE: [HOSTILE]})
    return run


def many_steps(count, **session):
    """Steps that each hold a model call and 98 tool calls. *count* is a multiple of 100."""

    @acp.llm_wrapper
    def choose(prompt):
        return reply("Look them all up.")

    @acp.tool
    def look_up(key):
        return {"value": f"item-{key}"}

    with acp.session(tool_logs=False, **session) as run:
        for batch in range(count // 100):
            with acp.step("act", name=f"batch {batch}"):
                choose(f"What comes in batch {batch}?")
                for item in range(98):
                    look_up(batch * 98 + item)
    return run


def deep_run(depth):
    with acp.session() as run, contextlib.ExitStack() as stack:
        for level in range(depth):
            stack.enter_context(acp.step("act", name=f"level {level}"))
    return run


class Puppet:
    """An agent in a process of its own, which opens and closes steps when told to."""

    SOURCE = """
        import sys
        import acp

        with acp.session(agent_version="puppet") as run:
            print(run.id, flush=True)
            steps = []
            for name in map(str.strip, sys.stdin):
                if name:
                    steps.append(acp.step("tool", {"asked": name}, name=name).__enter__())
                else:
                    steps[-1].set_output("answer", "all done")
                    steps.pop().__exit__(None, None, None)
                print(flush=True)
    """

    def __init__(self):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(program(self.SOURCE), stdin=pipe, stdout=pipe, text=True)
        self.id = self._process.stdout.readline().strip()

    def open(self, name):
        print(name, file=self._process.stdin, flush=True)
        self._process.stdout.readline()

    def close(self):
        self.open("")

    def finish(self):
        self._process.stdin.close()
        assert self._process.wait(30) == 0

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with self._process:
            self._process.kill()
