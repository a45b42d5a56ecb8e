"""Invented tickets whose words give their label away, and an upstream that embeds a text as its words."""

import json
import zlib
from random import Random

import numpy as np
from aiohttp import web

from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.query import Query
from thinkrate.router.tasks.registry import TaskKey

KEY = TaskKey("local", "main", "tickets")
WORDS = {
    "billing": "invoice charge refund price receipt payment fee overcharged",
    "shipping": "parcel courier late tracking delivery address box lost",
    "account": "login password locked username email profile reset code",
    "legal": "lawyer court lawsuit contract liable summons judge tribunal",
}
KINDS = list(WORDS)
COMMON = KINDS[:3]


def shaped(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def under(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "result", "schema": schema}}}


SCHEMA = shaped(label={"type": "string", "enum": KINDS})
FORM = under(SCHEMA)


def asking(text, system="Sort this ticket.", form=FORM, earlier=(), **fields):
    messages = [{"role": "system", "content": system}, *earlier, {"role": "user", "content": text}]
    query = Query.parse({"model": KEY.model, "messages": messages} | form | fields)
    query.task = KEY.name
    return query


def saying(text, finish="stop", **fields):
    reply = Reply()
    reply.add({"choices": [{"message": {"content": text} | fields, "finish_reason": finish}]})
    return reply


def labelled(kind):
    return json.dumps({"label": kind})


def tickets(count, seed=0, kinds=COMMON):
    rng = Random(seed)
    chosen = [kinds[number % len(kinds)] for number in range(count)]
    return [
        (f"{' '.join(rng.sample(WORDS[kind].split(), 4))} #{rng.randrange(10**9)}", kind) for kind in chosen
    ]


async def teach(students, examples, key=KEY, written=labelled, **fields):
    for text, kind in examples:
        students.learn(key, asking(text, **fields), saying(written(kind)))
    await students.settle()


async def answered(students, examples, key=KEY, written=labelled, **fields):
    """The share that it answers. Every answer must be right."""
    answers = [(await students.answer(key, asking(text, **fields)), kind) for text, kind in examples]
    assert all(answer.text == written(kind) for answer, kind in answers if answer)
    return sum(answer is not None for answer, _ in answers) / len(answers)


async def held_out(students, examples, key=KEY):
    queries = [asking(text) for text, _ in examples]
    lesson = students.lesson_of(key, queries[0])
    return await students.held_out(key, lesson, [query.stored_question for query in queries])


def embedding(text):
    vector = np.zeros(64)
    for word in text.split():
        weight = 0.3 if word.startswith("#") else 1
        vector += weight * np.random.default_rng(zlib.crc32(word.encode())).normal(size=64)
    return vector


class Embeddings:
    """The handler of /v1/embeddings."""

    def __init__(self):
        self.texts, self.fault = [], None

    async def __call__(self, request):
        texts = (await request.json())["input"]
        self.texts += texts
        if self.fault is not None:
            return await self.fault()
        data = [{"index": index, "embedding": embedding(text).tolist()} for index, text in enumerate(texts)]
        return web.json_response({"data": data[::-1]})
