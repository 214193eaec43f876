"""Model requests and replies as typed data. Nothing here does any I/O."""

from tracebus.models._messages import Message, input_messages, output_messages
from tracebus.models._replies import Reply

__all__ = ["Message", "Reply", "input_messages", "output_messages"]
