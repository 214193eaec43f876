"""What a program does to the world outside any recorded call: a connection, or a process.

This reads Python's audit events. It stops accidents and is no sandbox: C code raises no events.
"""

import ipaddress
import os
import re
import shutil
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from tracebus.integrations._ownership import is_ours, is_programs_own

NETWORK_EVENTS = ("socket.bind", "socket.connect", "socket.getaddrinfo")
PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")

# Libraries run these on their own, to learn about the machine and the checkout.
_HARMLESS_PROGRAMS = re.compile(
    r"(uname|file|ldconfig|lsb_release|sw_vers|sysctl|lscpu|nproc|nvidia-smi|stty|tput|clear|ver"
    r"|git (rev-parse|describe|log|status|version|--version|config --get|remote get-url"
    r"|branch --show-current))( [^;&|<>`$\n]*)?"
)
_HARMLESS_CALLERS = ("platform", "ctypes.util", "uuid")
_WORKER_POOLS = ("concurrent.futures.thread", "anyio.", "trio.")


class Escape(NamedTuple):
    """*name* is what ``allow`` takes to let it pass."""

    what: str
    name: str


class EscapeGuard:
    """A Python child that inherits *joining_variable* is recorded or replayed like its parent."""

    def __init__(self, allowed: Iterable[str], joining_variable: str | None) -> None:
        self._allowed = {name.lower() for name in allowed}
        self._joining_variable = joining_variable
        self._own_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def escape_in(self, event: str, arguments: tuple[Any, ...]) -> Escape | None:
        match event, arguments:
            case "socket.bind", (socket.socket() as bound, _):
                self._own_sockets.add(bound)
            case "socket.getaddrinfo", (str() as host, port, *_) if port:
                return self._lookup(host, port)
            # Connecting a datagram socket sends nothing. It is how libraries find their address.
            case "socket.connect", (connecting, address) if connecting.type != socket.SOCK_DGRAM:
                return self._connection(address)
            case "subprocess.Popen", (_, words, _, variables):
                return self._process(words, variables)
            case "os.exec" | "os.posix_spawn", (_, words, variables):
                return self._process(words, variables)
            case "os.system", (command,):
                return self._process(["sh", "-c", command], None)
        return None

    def _lookup(self, host: str, port: object) -> Escape | None:
        """Offline, this fails before any connection. A pool's thread cannot tell whose it is."""
        caller = next(module for module in _calling_modules() if module != "socket")
        is_local = host in ("", "localhost", socket.gethostname()) or _as_address(host)
        if is_local or caller.startswith(_WORKER_POOLS) or self._allows(host, port):
            return None
        return Escape(f"A connection to {host}:{port}", f"{host}:{port}")

    def _connection(self, address: Any) -> Escape | None:
        if not isinstance(address, tuple):
            path = os.fsdecode(address)
            is_workers = any(module.startswith("multiprocessing") for module in _calling_modules())
            if is_workers or path.lower() in self._allowed:
                return None
            return Escape(f"A connection to {path}", path)
        host, port = address[:2]
        if (
            self._is_own_server(host, port)
            or self._allows(host, port)
            or self._is_named(host, port)
        ):
            return None
        return Escape(f"A connection to {host}:{port}", f"{host}:{port}")

    def _allows(self, host: str, port: object) -> bool:
        return not self._allowed.isdisjoint((host.lower(), f"{host.lower()}:{port}"))

    def _is_named(self, host: str, port: int) -> bool:
        """Whether *host* is an address of an allowed name."""
        for name in {entry.removesuffix(f":{port}") for entry in self._allowed}:
            if ":" in name or "/" in name or shutil.which(name):
                continue  # It is another port, a socket's path, or a program.
            with suppress(OSError, UnicodeError):
                if host in [address[0] for *_, address in socket.getaddrinfo(name, port)]:
                    return True
        return False

    def _is_own_server(self, host: str, port: int) -> bool:
        address = _as_address(host)
        if host != "localhost" and not (address and address.is_loopback):
            return False
        ports = []
        for bound in list(self._own_sockets):
            with suppress(OSError, IndexError):  # It is closed, or is no internet socket.
                ports.append(bound.getsockname()[1])
        return port in ports

    def _process(self, given: Any, variables: Mapping[Any, Any] | None) -> Escape | None:
        words = [
            os.fsdecode(word) for word in (given if isinstance(given, list | tuple) else [given])
        ]
        if words[1:2] == ["-c"] and os.path.basename(words[0]) in ("sh", "bash") and words[2:]:
            words = words[2].split(" ")
        name = os.path.basename(words[0]) if words else ""
        if name.lower() in self._allowed or _HARMLESS_PROGRAMS.fullmatch(
            " ".join([name, *words[1:]])
        ):
            return None
        if not set(_calling_modules()).isdisjoint(_HARMLESS_CALLERS):
            return None
        inherited = set(map(os.fsdecode, os.environ if variables is None else variables))
        if self._joining_variable in inherited and _is_hooked_python(words):
            return None
        return Escape(f"The process {name}", name)


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_hooked_python(words: list[str]) -> bool:
    if os.path.basename(words[0]).startswith("python"):
        return not re.match(r"-[A-Za-z]*[IES]\b", " ".join(words[1:2]))
    with suppress(OSError), open(shutil.which(words[0]) or words[0], "rb") as script:
        return bool(re.match(rb"#!.*python", script.read(300)))
    return False


def _calling_frames() -> Iterator[FrameType]:
    """From the inside out, without ours."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if not is_ours(_module_of(frame)):
            yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _calling_modules() -> list[str]:
    return [*map(_module_of, _calling_frames()), ""]


def calling_line() -> str:
    """The nearest line of the program's own, or in a library's thread the first of that library."""
    frames = [
        each
        for each in _calling_frames()
        if _module_of(each).partition(".")[0] not in sys.stdlib_module_names
    ]
    own = [frame for frame in frames if is_programs_own(_module_of(frame))]
    for frame in own[:1] or frames[-1:]:
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return "a thread of the program"


def listen_to_audit(events: frozenset[str], hear: Callable[[str, tuple[Any, ...]], None]) -> None:
    """For the rest of the process. *hear* is not told of the events that it raises itself."""
    thread = threading.local()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events and not getattr(thread, "is_hearing", False):
            thread.is_hearing = True
            try:
                hear(event, arguments)
            finally:
                thread.is_hearing = False

    sys.addaudithook(hook)
