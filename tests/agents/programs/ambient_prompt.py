"""Output varies: the prompt holds the clock, a generated id and a random number."""

import random
import time
import uuid

from openai import OpenAI

case = f"C-{random.randrange(1000)}"
prompt = f"Request {uuid.uuid4().hex} at {time.strftime('%Y-%m-%d %H:%M:%S')}: close {case}."
reply = OpenAI(max_retries=0).chat.completions.create(
    model="gpt-4o-mini", messages=[{"role": "user", "content": prompt}]
)
print(case, reply.choices[0].message.content)
