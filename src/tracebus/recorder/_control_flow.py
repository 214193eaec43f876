"""The exceptions by which frameworks steer an agent. They are no failures, and are not retried."""

from tracebus.values import loaded_class

# By module and class, so that none of them has to be imported.
_CONTROL_FLOW = (
    ("agent_runtime._types", "RunPaused"),
    ("langgraph.errors", "GraphBubbleUp"),  # An interrupt, or a command for the parent graph.
    ("pydantic_ai.exceptions", "ModelRetry"),
    ("pydantic_ai.exceptions", "CallDeferred"),
    ("pydantic_ai.exceptions", "ApprovalRequired"),
    ("workflows.runtime.types.results", "WaitingForEvent"),  # LlamaIndex's wait_for_event.
    ("crewai.flow.async_feedback.types", "HumanFeedbackPending"),
)


def is_control_flow(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_control_flow, error.exceptions))
    loaded = (loaded_class(module, name) for module, name in _CONTROL_FLOW)
    return isinstance(error, tuple(loaded))
