"""What the tests need and cannot install beside tracebus. Run this file to make it all.

Each environment lies under .cache/, and is made again when its file in tests/pins changes:

runtime     ECP's official evaluator
sdk         ECP's upstream SDK, whose import name is also `ecp`
frameworks  the frameworks that have an ECP adaptor, on openai 2, which CrewAI needs
agents      the other frameworks and model clients, on openai 3
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PINS = ROOT / "tests" / "pins"

# Compiling just what these load takes a fraction of the time of compiling all that is installed.
IMPORTS = {
    "runtime": "ecp_runtime.cli",
    "sdk": "ecp",
    "frameworks": "pytest, trio, uvicorn, openai.resources.chat, crewai.llms.providers.openai."
    "completion, langchain.agents, pydantic_ai, llama_index.core.agent.workflow",
    "agents": "pytest, trio, openai.resources.chat, anthropic, google.genai, agents, mcp, "
    "langchain.agents, langchain_openai, pydantic_ai.models.openai, smolagents, litellm, dspy, "
    "google.adk.runners, fastapi, boto3",
}

OFFLINE = {
    **dict.fromkeys(
        [
            "CREWAI_DISABLE_TELEMETRY",
            "CREWAI_DISABLE_TRACKING",
            "CREWAI_DISABLE_VERSION_CHECK",
            "CREWAI_TESTING",
            "OTEL_SDK_DISABLED",
        ],
        "true",
    ),
    **dict.fromkeys(
        ["CREWAI_TRACING_ENABLED", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"], "false"
    ),
    **dict.fromkeys(["PYDANTIC_AI_NO_VERSION_CHECK", "PYDANTIC_AI_NO_BANNER", "DO_NOT_TRACK"], "1"),
    **dict.fromkeys(["OPENAI_AGENTS_DISABLE_TRACING", "HF_HUB_OFFLINE"], "1"),
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "AWS_EC2_METADATA_DISABLED": "true",
    "PYTHONDONTWRITEBYTECODE": "",  # What they load late is compiled once, not in every process.
    "ANONYMIZED_TELEMETRY": "False",
    "CREWAI_STORAGE_DIR": str(ROOT / ".cache" / "crewai"),
    "XDG_DATA_HOME": str(ROOT / ".cache" / "crewai"),
}


def folder(name):
    return ROOT / ".cache" / f"env-{name}"


def program(name, command="python"):
    return str(folder(name) / "bin" / command)


def is_ready(name):
    installed = folder(name) / "pins.txt"
    return installed.exists() and installed.read_bytes() == (PINS / f"{name}.txt").read_bytes()


def make(name):
    if is_ready(name):
        return
    pins, python = PINS / f"{name}.txt", program(name)
    uv = [Path(sys.executable).with_name("uv"), "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder(name)], check=True)
    subprocess.run([*uv, "pip", "sync", "--python", python, pins], check=True)
    if name in ("frameworks", "agents"):
        (packages,) = folder(name).glob("lib/*/site-packages")
        (packages / "tracebus.pth").write_text(f"{ROOT / 'src'}\n", encoding="utf-8")
    subprocess.run([python, "-c", f"import {IMPORTS[name]}"], env=OFFLINE, check=True)
    (folder(name) / "pins.txt").write_bytes(pins.read_bytes())


if __name__ == "__main__":
    for name in sys.argv[1:] or IMPORTS:
        make(name)
