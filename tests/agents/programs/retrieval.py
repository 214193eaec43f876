"""Retrieval with an embeddings call, then an answer. It has no tools."""

from openai import OpenAI

DOCS = ["Refunds take five days.", "Shipping is free.", "Returns need a receipt."]
client = OpenAI(max_retries=0)


def main(question: str = "When is order A-17 refunded?") -> str:
    query, *vectors = [
        d.embedding
        for d in client.embeddings.create(
            model="text-embedding-3-small", input=[question, *DOCS]
        ).data
    ]
    best = max(
        zip(DOCS, vectors, strict=True),
        key=lambda pair: sum(a * b for a, b in zip(query, pair[1], strict=True)),
    )[0]
    messages = [
        {"role": "system", "content": f"Context: {best}"},
        {"role": "user", "content": question},
    ]
    return (
        client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        .choices[0]
        .message.content
    )


if __name__ == "__main__":
    print(main())
