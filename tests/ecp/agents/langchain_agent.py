from calculator import ANSWER, ASKED, multiply
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from serving import serve

from ecp.adaptors.langchain import ECPLangChainAdapter


class ScriptedModel(BaseChatModel):
    """Calls the tool, and answers once it has the result."""

    answer: str | list = ANSWER

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
        if messages[-1].type == "tool":
            reply = AIMessage(self.answer, usage_metadata=usage)
        else:
            calls = [
                {"name": "multiply", "args": arguments, "id": f"c{index}"}
                for index, arguments in enumerate(ASKED, len(messages))
            ]
            reply = AIMessage("I will multiply.", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def build(tool=multiply, model=None, **options):
    return create_agent(model or ScriptedModel(), tools=[tool], **options)


if __name__ == "__main__":
    serve(ECPLangChainAdapter(build()))
