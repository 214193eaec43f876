"""Model requests and replies as typed data. Nothing here does any I/O."""

from tracebus.models._messages import Message, input_messages, output_messages
from tracebus.models._replies import ReplyReader

__all__ = ["Message", "ReplyReader", "input_messages", "output_messages"]
