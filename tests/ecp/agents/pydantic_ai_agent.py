from calculator import ANSWER, ASKED, multiply
from pydantic_ai import Agent, models
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage
from serving import serve

from ecp.adaptors.pydantic_ai import ECPPydanticAIAdapter

models.ALLOW_MODEL_REQUESTS = False


def reply(messages, info):
    if messages[-1].parts[-1].part_kind == "user-prompt":
        calls = [ToolCallPart("multiply", arguments) for arguments in ASKED]
        parts = [ThinkingPart("Needs arithmetic."), TextPart(" I will multiply. "), *calls]
    elif info.output_tools:
        parts = [ToolCallPart(info.output_tools[0].name, {"value": 120})]
    else:
        parts = [TextPart(ANSWER)]
    return ModelResponse(parts, usage=RequestUsage(input_tokens=11, output_tokens=7))


def build(tool=multiply, **options):
    return Agent(FunctionModel(reply), tools=[tool], **options)


if __name__ == "__main__":
    serve(ECPPydanticAIAdapter(build()))
