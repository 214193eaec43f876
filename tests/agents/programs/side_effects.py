"""What a tool does to the world: a line in a log, which a replay must leave empty."""

import os


def effect(line: str) -> None:
    """*line* begins with the name of the tool's step."""
    with open(os.environ["SIDE_EFFECTS"], "a", encoding="utf-8") as file:
        file.write(line + "\n")
