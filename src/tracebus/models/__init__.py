"""Model requests and replies as typed data, with a file for each wire format, and no I/O.

``_conversation.py`` is the model. A format's file reads a whole reply into it, and has an
assembler that puts a stream together into that whole reply, so both are read by the same code.
"""

from tracebus.models._comparing import comparable
from tracebus.models._conversation import (
    ChatMessage,
    MediaPart,
    ModelInput,
    ModelOutput,
    OtherPart,
    Part,
    ReasoningPart,
    RefusalPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from tracebus.models._fields import value_at
from tracebus.models._frameworks import COUNT_NAMES, read_usage
from tracebus.models._framing import aws_frame, aws_frames, server_sent_events
from tracebus.models._langchain import langchain_usage
from tracebus.models._providers import maker_of
from tracebus.models._replies import ReplyReader, beyond_the_text, read_output
from tracebus.models._requests import SYSTEM_KEYS, is_conversation, read_input
from tracebus.models._wire import (
    WireFormat,
    WireReply,
    describe_request,
    format_named,
    offered_tools,
    read_reply,
    recognise,
)
