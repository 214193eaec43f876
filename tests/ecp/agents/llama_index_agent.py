from calculator import ANSWER, ASKED, multiply
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, TextBlock, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from serving import serve

from ecp.adaptors.llama_index import ECPLlamaIndexAdapter

RAW = {"model": "scripted", "choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}


def reply(messages, **options):
    if messages[-1].role == "tool":
        return ChatMessage(role="assistant", content=ANSWER)
    calls = [
        ToolCallBlock(tool_call_id=f"c{index}", tool_name="multiply", tool_kwargs=arguments)
        for index, arguments in enumerate(ASKED, 1)
    ]
    return ChatMessage(role="assistant", blocks=[TextBlock(text="I will multiply."), *calls])


class ScriptedModel(MockFunctionCallingLLM):
    """With the provider's own reply, which the mock leaves out."""

    async def achat(self, *args, **options):
        return (await super().achat(*args, **options)).model_copy(update={"raw": RAW})

    async def astream_chat(self, *args, **options):
        chunks = await super().astream_chat(*args, **options)
        return (chunk.model_copy(update={"raw": RAW}) async for chunk in chunks)


def build(tool=multiply, **options):
    model = ScriptedModel(response_generator=reply, is_chat_model=True)
    return FunctionAgent(tools=[tool], llm=model, **options)


if __name__ == "__main__":
    serve(ECPLlamaIndexAdapter(build()))
