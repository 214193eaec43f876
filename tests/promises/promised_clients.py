"""The agent of stored/first-clients, whose model calls were recorded above the client's parsing."""

import anthropic
import openai

import acp

CHAT = {"model": "m-1", "messages": [{"role": "user", "content": "Hi"}]}


def agent(url):
    gpt = acp.instrument(
        openai.OpenAI(api_key="dummy-openai-key", base_url=f"{url}/v1", max_retries=0)
    )
    claude = acp.instrument(
        anthropic.Anthropic(api_key="dummy-anthropic-key", base_url=url, max_retries=0)
    )
    with gpt, claude:
        texts = [gpt.chat.completions.create(**CHAT, temperature=0).choices[0].message.content]
        chunks = gpt.chat.completions.create(**CHAT, stream=True)
        texts.append("".join(each.delta.content or "" for c in chunks for each in c.choices))
        with gpt.chat.completions.stream(**CHAT) as stream:
            texts.append(stream.get_final_completion().choices[0].message.content)
        texts.append(claude.messages.create(**CHAT, max_tokens=9).content[0].text)
        with claude.messages.stream(**CHAT, max_tokens=9) as stream:
            texts.append(stream.get_final_text())
    return texts
