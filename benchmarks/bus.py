"""Events a second into four batch sinks, beside four ``asyncio.Queue`` consumers.

The producer makes each event, and yields to the loop after each burst. Each queue's consumer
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


async def produce(publish, burst):
    for number in range(EVENTS):
        publish(tracebus.StepStarted("run_0", 0, 0.0, "acp", number, None, "tool", "search"))
        if number % burst == 0:
            await asyncio.sleep(0)


async def through_bus(sinks, burst):
    async with contextlib.AsyncExitStack() as stack:
        for sink in sinks:
            await stack.enter_async_context(tracebus.subscribe(sink))
        await produce(Channel().publish, burst)


async def through_queues(sinks, burst):
    async def consume(queue, sink):
        while sink.count < EVENTS:
            batch = [await queue.get()]
            batch += [queue.get_nowait() for _ in range(queue.qsize())]
            await sink.write(batch)

    def publish(event):
        for queue in queues:
            queue.put_nowait(event)

    queues = [asyncio.Queue() for _ in sinks]
    await asyncio.gather(produce(publish, burst), *map(consume, queues, sinks))


def rate(deliver, burst):
    sinks = [Counter() for _ in range(SINKS)]
    start = time.perf_counter()
    asyncio.run(deliver(sinks, burst))
    elapsed = time.perf_counter() - start
    assert [sink.count for sink in sinks] == [EVENTS] * SINKS
    return EVENTS / elapsed


if __name__ == "__main__":
    for burst, target in ((1000, 2), (100, None)):
        rounds = [(rate(through_bus, burst), rate(through_queues, burst)) for _ in range(ROUNDS)]
        ours, peer = map(statistics.median, zip(*rounds, strict=True))
        report(f"bus: four batch sinks, bursts of {burst}", ours, peer, "events/s", at_least=target)
