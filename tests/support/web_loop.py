"""A look at the loop that all of a process's servers share."""

import asyncio
from concurrent.futures import Future

from tracebus.web import _server


def web_tasks():
    tasks = Future()
    _server._web_loop.get().call_soon(lambda: tasks.set_result(asyncio.all_tasks()))
    return tasks.result(30)
