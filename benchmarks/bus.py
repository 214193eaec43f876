"""Events a second into four batch sinks, beside four ``asyncio.Queue`` consumers.

The producer makes each event, and yields to the loop after every hundred. Each queue's consumer
takes whatever has gathered as one batch, and calls the same sink.
"""

import asyncio
import contextlib
import statistics
import time

from _report import report

import tracebus
from tracebus.bus import Channel

EVENTS = 200_000
SINKS = 4
ROUNDS = 5


class Counter:
    count = 0

    async def write(self, batch):
        self.count += len(batch)


async def produce(publish):
    for number in range(EVENTS):
        publish(tracebus.StepStarted("run_0", 0, 0.0, "acp", number, None, "tool", "search"))
        if number % 100 == 99:
            await asyncio.sleep(0)


async def through_bus(sinks):
    async with contextlib.AsyncExitStack() as stack:
        for sink in sinks:
            await stack.enter_async_context(tracebus.subscribe(sink))
        await produce(Channel().publish)


async def through_queues(sinks):
    async def consume(queue, sink):
        while sink.count < EVENTS:
            batch = [await queue.get()]
            batch += [queue.get_nowait() for _ in range(queue.qsize())]
            await sink.write(batch)

    def publish(event):
        for queue in queues:
            queue.put_nowait(event)

    queues = [asyncio.Queue() for _ in sinks]
    await asyncio.gather(produce(publish), *map(consume, queues, sinks))


def rate(deliver):
    sinks = [Counter() for _ in range(SINKS)]
    start = time.perf_counter()
    asyncio.run(deliver(sinks))
    elapsed = time.perf_counter() - start
    assert [sink.count for sink in sinks] == [EVENTS] * SINKS
    return EVENTS / elapsed


if __name__ == "__main__":
    rounds = [(rate(through_bus), rate(through_queues)) for _ in range(ROUNDS)]
    ours, peer = map(statistics.median, zip(*rounds, strict=True))
    report("bus: delivery to four batch sinks", ours, peer, "events/s", at_least=2)
