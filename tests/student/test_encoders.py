"""The default encoder, from the hub, and an upstream's."""

import asyncio
import itertools
import os
import sys
from random import Random

import numpy as np
import pytest
from aiohttp import web

from tests.student.teaching import KEY, answered, asking, embedding, teach, tickets
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.student.vectors import unit
from thinkrate.router.execution.student import local_encoder, upstream_encoder
from thinkrate.router.execution.student.encoder import NoEmbedding
from thinkrate.router.execution.student.local_encoder import LocalEncoder
from thinkrate.router.execution.student.students import Students

LANGUAGES = {
    "English": (
        "Hello,|Help,|Good morning,|Urgent,",
        "I was charged twice|my invoice is wrong|I want my money back|the fee is too high",
        "my parcel never came|the courier is late|the box arrived crushed|where is my delivery",
        "I forgot my password|my login is locked|I cannot sign in|please change my username",
    ),
    "Russian": (
        "Здравствуйте,|Помогите,|Доброе утро,|Срочно,",
        "деньги списали дважды|в счёте ошибка|верните мои деньги|комиссия слишком высокая",
        "посылка не пришла|курьер опаздывает|коробка помята|где моя доставка",
        "я забыл пароль|вход заблокирован|не могу войти|смените моё имя пользователя",
    ),
    "Thai": (
        "สวัสดีครับ|ช่วยด้วยค่ะ|อรุณสวัสดิ์|ด่วนมาก",
        "ถูกเรียกเก็บเงินสองครั้ง|ใบแจ้งหนี้ไม่ถูกต้อง|ต้องการขอเงินคืน|ค่าธรรมเนียมแพงเกินไป",
        "พัสดุยังมาไม่ถึง|คนส่งของมาช้า|กล่องบุบเสียหาย|สินค้าอยู่ที่ไหน",
        "ลืมรหัสผ่าน|บัญชีถูกล็อก|เข้าสู่ระบบไม่ได้|ขอเปลี่ยนชื่อผู้ใช้",
    ),
}
"""Model-written: greetings, and then complaints about billing, shipping and accounts."""


def messages(language):
    greetings, *complaints = (line.split("|") for line in LANGUAGES[language])
    made = [
        (f"{greeting} {first} {second}", kind)
        for kind, own in zip(("billing", "shipping", "account"), complaints, strict=True)
        for greeting, (first, second) in itertools.product(greetings, itertools.combinations(own, 2))
    ]
    return Random(0).sample(made, len(made))


@pytest.fixture(scope="module")
def encoder():
    made = LocalEncoder()
    yield made
    made.close()


async def embedded(encoder, *texts):
    return unit(np.stack([await encoder.embed(text, "", urgent=False) for text in texts]))


@pytest.mark.parametrize(
    ("language", "foreign"), [("English", "Thai"), ("Russian", "English"), ("Thai", "Russian")]
)
async def test_it_learns_in_any_script_and_passes_on_another(encoder, language, foreign):
    students, made = Students(encoder), messages(language)
    await teach(students, made[:56])
    assert await answered(students, made[56:]) >= 0.75
    assert await answered(students, messages(foreign)[:6]) == 0


async def test_the_end_of_a_long_text_counts(encoder):
    opening = "Thank you for the kind service in your shop last week. " * 12
    endings = ("My card was stolen and someone emptied my account. " * 12, "The parcel is late again. " * 20)
    stolen, late, topic = await embedded(encoder, *(opening + each for each in endings), "stolen card")
    assert stolen @ topic > late @ topic + 0.15


async def test_a_text_that_it_largely_cannot_read_has_no_embedding(encoder):
    unread, odd = await embedded(encoder, "Hello there. บัตรของฉันถูกขโมยเมื่อวานนี้", "half a pair \ud83d and \0")
    assert not unread.any() and odd.any()


async def test_under_load_it_refuses_requests_but_not_learning(encoder):
    calls = [encoder.embed("word " * 100, "", urgent=number < 9) for number in range(10)]
    refused = [isinstance(each, NoEmbedding) for each in await asyncio.gather(*calls, return_exceptions=True)]
    assert refused == [False] * 6 + [True] * 3 + [False]
    assert (await encoder.embed("word", "", urgent=True)).any()


async def test_a_folder_gives_the_same_encoder_and_its_failure_is_a_refusal(encoder):
    from huggingface_hub import snapshot_download

    files = [local_encoder.WEIGHTS, local_encoder.TOKENIZER]
    own = LocalEncoder(f"{snapshot_download(local_encoder.DEFAULT_ENCODER, allow_patterns=files)}:{files[0]}")
    assert own.name == encoder.name and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    own.close()
    with pytest.raises(NoEmbedding, match="failed"):
        await own.embed("word", "", urgent=True)


def test_a_folder_with_no_model_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"cannot be loaded.*onnx/model\.onnx"):
        LocalEncoder(str(tmp_path))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"thinkrate\[student\]"):
        LocalEncoder()


@pytest.mark.parametrize("text", ["several words of some length " * 100, "長い文章です。" * 300, "x" * 1200])
async def test_an_upstream_gets_all_of_a_long_text_in_pieces_that_it_will_not_cut(upstream, embeddings, text):
    [found] = await embedded(upstream(), text)
    assert "".join(embeddings.texts).replace(" ", "") == text.replace(" ", "")
    assert max(len(each.encode()) for each in embeddings.texts) <= 500
    mean = sum(len(each) * unit(embedding(each)) for each in embeddings.texts)
    assert found == pytest.approx(unit(mean), abs=1e-5)


@pytest.mark.parametrize(
    ("status", "body"),
    [(500, {}), (200, {"data": []}), (200, {"data": [{"embedding": "AAAA"}]}), (200, None)],
)
async def test_when_an_upstream_fails_or_hangs_it_passes_and_rests(
    students, embeddings, monkeypatch, status, body
):
    async def fault():
        return web.json_response(body, status=status) if body is not None else await asyncio.Event().wait()

    await teach(students, tickets(45))
    monkeypatch.setattr(upstream_encoder, "URGENT_SECONDS", 0.05 if body is None else 60)
    monkeypatch.setattr(upstream_encoder, "REST_SECONDS", 600)
    embeddings.fault, before = fault, len(embeddings.texts)
    assert await answered(students, tickets(60, seed=1)) == 0
    assert len(embeddings.texts) <= before + 1 and "failing" in students.why_not(KEY)


async def test_a_text_that_an_upstream_refuses_stops_no_other(students, embeddings):
    async def fault():
        return web.json_response({"error": {"message": "No."}}, status=400)

    await teach(students, tickets(60))
    embeddings.fault = fault
    assert await students.answer(KEY, asking("invoice refund")) is None
    embeddings.fault = None
    assert await answered(students, tickets(10, seed=1)) > 0.7
