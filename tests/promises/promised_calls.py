"""The agent of stored/first-calls, whose steps have no identities and use every kind of note."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import zoneinfo

import acp

ran = []


class Cabin(enum.Enum):
    FIRST = (1, "first")


class SoldOut(Exception):
    def __init__(self, flight):
        super().__init__(f"{flight} is sold out")
        self.retry_on = datetime.date(2026, 1, 2)


@dataclasses.dataclass
class Seat:
    row: int


class Flights:
    @acp.tool
    def get(self, number, **options):
        ran.append("get")
        seat = Seat(1)
        seat.note = ("window",)
        return [
            seat,
            collections.deque([Cabin.FIRST], maxlen=2),
            collections.deque([decimal.Decimal("1.50")]),
            collections.defaultdict(list, {(1, 2): b"\xff"}),
            datetime.datetime(2026, 1, 2, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
        ]


@acp.tool
def fare(cls, seats):
    ran.append("fare")
    return 100 * seats


@acp.tool
def book(flight):
    ran.append("book")
    raise SoldOut(flight) from KeyError(flight)


@acp.tool
def haggle():
    ran.append("haggle")
    offer = yield (1, "asked")
    yield (offer, "offered")
    return {offer}


@acp.tool
async def boarding():
    ran.append("boarding")
    yield Seat(2)


@acp.llm_wrapper
async def ask(prompt):
    ran.append("ask")
    return {"choices": [{"message": {"content": "Yes"}}], "created": datetime.date(2026, 1, 2)}


def agent():
    seen = [found := Flights().get(7, window=True), vars(found[0]), fare("economy", 2)]
    try:
        book("AF1")
    except SoldOut as error:
        seen += [str(error), error.retry_on, error.__cause__]
    talk = haggle()
    seen += [next(talk), talk.send(5)]
    try:
        next(talk)
    except StopIteration as stop:
        seen.append(stop.value)

    async def later():
        return [seat async for seat in boarding()], await ask("Now?")

    return repr([*seen, asyncio.run(later())])
