"""What a model's name tells of the settings that it takes. No client is imported for this."""

import re

# A fine-tune's name is that of its base model, after "ft:".
OPENAI_REASONS = re.compile(r"(ft:)?(o[1-9]|gpt-[5-9])")
OPENAI_NEVER_REASONS = re.compile(r"(ft:)?(gpt-[34]|chatgpt-)")
OPENAI_TOOLS_NEED_RESPONSES = re.compile(r"(ft:)?gpt-(5\.([4-9]|\d\d)|[6-9])")

# From 4.7 on, these refuse a thinking budget and a temperature. 4.6 takes both ways of thinking.
CLAUDE_ONLY_ADAPTS = re.compile(
    r"claude-((opus|sonnet|haiku)-(4-([7-9]|[1-9]\d)|[5-9])(?!\d)|fable|mythos)"
)
CLAUDE_CAN_ADAPT = re.compile(r"claude-(opus|sonnet)-4-6(?!\d)")
CLAUDE_ALWAYS_THINKS = re.compile(r"claude-(fable|mythos)")

# Later ones take a level.
GEMINI_TAKES_BUDGET = re.compile(r"(models/)?gemini-2")
