"""What to say of a phase or a status that is not a known one."""


def complaint(kind: str, value: object, known: tuple[str, ...]) -> str | None:
    if isinstance(value, str) and value in known:
        return None
    return f"{value!r} is not a known {kind}: use one of {', '.join(known)}."
