"""Sends type checkers to whichever `acp` Python imports, since acp.py cannot carry a py.typed.

For mypy, the word "partial" in py.typed does that. Pyright heeds it only for a package, and
otherwise reads this file. As a .pyi, this file would hide the types of agent-client-protocol.
"""

from ..acp import *  # noqa: F403
