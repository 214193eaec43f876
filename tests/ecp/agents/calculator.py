"""What each framework's agent is asked, and the tool that it calls."""

import acp

QUESTION = "What is 15 multiplied by 8?"
ANSWER = "The answer is 120."
CALL = {"name": "multiply", "arguments": {"a": 15, "b": 8}}
# The arguments of each call in a scripted model's first reply. Tests may put others here.
ASKED = [CALL["arguments"]]


@acp.tool
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b
