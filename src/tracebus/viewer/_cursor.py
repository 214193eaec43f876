"""Cursors, with which a page asks only for what is new."""

import secrets


class Cursors:
    """Positions that a page hands back. Those that another object gave mean nothing."""

    def __init__(self) -> None:
        self._epoch = secrets.token_hex(4)

    def at(self, position: int) -> str:
        return f"{self._epoch}.{position}"

    def position(self, cursor: str) -> int | None:
        epoch, _, position = cursor.partition(".")
        return int(position) if epoch == self._epoch and position.isdecimal() else None
