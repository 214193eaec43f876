"""The known phases and statuses, and what to say of any other."""

PHASES = ("reason", "observe", "act", "memory", "retry", "terminate", "tool")
STATUSES = ("success", "failure", "retry", "cancelled")


def complaint(kind: str, value: object, known: tuple[str, ...]) -> str | None:
    if isinstance(value, str) and value in known:
        return None
    return f"{value!r} is not a known {kind}: use one of {', '.join(known)}."
