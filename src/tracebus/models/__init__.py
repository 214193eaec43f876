"""Model requests and replies as typed data, with a file for each wire format, and no I/O."""

from tracebus.models._langchain import langchain_usage
from tracebus.models._messages import Message, input_messages, output_messages
from tracebus.models._openai_chat import beyond_the_text
from tracebus.models._replies import ReplyReader
from tracebus.models._wire import (
    WireFormat,
    WireReply,
    describe_request,
    offered_tools,
    read_reply,
    recognise,
)
