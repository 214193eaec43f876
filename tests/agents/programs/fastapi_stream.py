"""A FastAPI streaming endpoint, which sends itself three requests at once, in process."""

import asyncio

import httpx
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI

app = FastAPI()
client = AsyncOpenAI(max_retries=0)


def lookup_order(order_id: str) -> dict:
    return {"order_id": order_id, "total": 42.5}


async def answer(order_id: str):
    messages = [{"role": "user", "content": f"Explain {lookup_order(order_id)}"}]
    stream = await client.chat.completions.create(
        model="gpt-4o-mini", messages=messages, stream=True, stream_options={"include_usage": True}
    )
    async for chunk in stream:
        if chunk.choices and chunk.choices[0].delta.content:
            yield chunk.choices[0].delta.content


@app.get("/chat")
async def chat(order_id: str):
    return StreamingResponse(answer(order_id), media_type="text/plain")


async def main(orders=("A-1", "A-2", "A-3")) -> list[str]:
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://127.0.0.1"
    ) as http:
        return [
            r.text
            for r in await asyncio.gather(
                *(http.get("/chat", params={"order_id": o}) for o in orders)
            )
        ]


if __name__ == "__main__":
    print(asyncio.run(main()))
