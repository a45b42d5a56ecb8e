"""Answers are hashed with a key that is not stored with the log, and feedback still reaches any replica."""

import base64
import time

import pytest

from tests.support.learning import entry_of, rate, store_of
from tests.support.outcomes import batch_of, episode
from tests.support.serving import serving, settings_from
from tests.support.wire import MODEL, Say, in_thread
from thinkrate.estimators.answers import ABSTAINED
from thinkrate.estimators.records import Sample
from thinkrate.router.learning.log.answer_names import AnswerNames, hashed, other_hashes
from thinkrate.router.learning.log.keys import Key
from thinkrate.router.outcomes.entries import Entry, Feedback

OLD, NEW = "ann:the-old-secret-of-ann", "ann:the-new-secret-of-ann"


def bearer(key):
    return {"Authorization": f"Bearer {key.partition(':')[2]}"} if key else None


@pytest.mark.parametrize("key", [None, OLD], ids=["no API keys", "an API key"])
def test_nothing_stored_with_the_log_can_test_a_guess(wire, serve, store_options, tmp_path, request, key):
    options = store_options | {"api_key": [key] if key else []}
    with in_thread(serving(settings_from(upstream=[wire.url], **options), MODEL)) as before:
        id = before.chat(extra_headers=bearer(key)).id
    after = serve(wire.url, **options | ({"state": tmp_path / "other"} if options["redis"] else {}))
    assert rate(after, id, bearer(key), answer="42.0").status_code == 200
    entry = entry_of(after, id)
    assert entry.reward == 1

    stored = [
        path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size < 65
    ]
    if options["redis"]:
        client = request.getfixturevalue("redis_server").client
        stored += map(client.get, client.keys("*blob:key:*"))
    assert stored
    assert entry.episode.answer not in {hashed(Key(secret), id, "42") for secret in stored}


def test_replicas_on_other_hosts_share_only_the_api_keys(wire, serve, redis_server, tmp_path, monkeypatch):
    def on_a_host(name, *keys):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / name))
        return serve(wire.url, redis=redis_server.url, api_key=list(keys))

    id = on_a_host("a", OLD).chat(extra_headers=bearer(OLD)).id
    assert rate(both := on_a_host("b", NEW, OLD), id, bearer(NEW), answer=42).status_code == 200
    assert entry_of(both, id).reward == 1
    replaced = on_a_host("c", NEW)
    refused = rate(replaced, id, bearer(NEW), answer=42)
    assert (refused.status_code, "--secret" in refused.text) == (409, True)
    assert rate(replaced, id, bearer(NEW), reward=1).status_code == 200


def test_an_id_of_the_last_format_is_graded_by_the_key_that_signed_it(wire, serve, tmp_path):
    key = Key(b"k" * 32)
    (tmp_path / "secret").write_bytes(key.secret)
    body = key.label + int(time.time() * 1000).to_bytes(6) + bytes(20)
    id = "chatcmpl-" + base64.urlsafe_b64encode(body + key.sign(b"id", body + b"local", 9)).decode()
    served = serve(wire.url, state=tmp_path)
    store_of(served).append(batch_of(episode(id, samples=[Sample(9, hashed(key, id, "42"))])))
    assert rate(served, id, answer=42).status_code == 200
    assert entry_of(served, id).reward == 1
    assert not (tmp_path / "secret").exists()


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    ("read", "given", "reward"),
    [
        ('{"team":"billing"}', "billing", 1),
        ('{"team":"billing"}', '{"team": "billing", "reasoning": "It is about a charge."}', 1),
        ('{"team":"billing"}', '{"queue": "billing"}', 0),
        ('{"team":"billing"}', "sales", 0),
        ("3 days", "3", 1),
        ("3", "3 days", 1),
        ("3 days", "3 months", 0),
        ("42", '{"answer": 42}', 1),
        ('{"city":"Oslo"}', '[{"name": "weather", "arguments": {"city": "Oslo"}}]', 1),
        (
            '[{"name":"time","arguments":{"city":"Oslo"}}]',
            '[{"name": "time", "arguments": "{\\"city\\": \\"Oslo\\"}"}]',
            1,
        ),
        (
            '[{"name":"time","arguments":{"city":"Oslo"}}]',
            '[{"name": "weather", "arguments": {"city": "Oslo"}}]',
            0,
        ),
    ],
)
def test_a_right_answer_may_be_a_value_the_fields_or_the_whole_reply(read, given, reward, text):
    names = AnswerNames(key := Key(b"k"), "id", text=text)
    logged = episode("id", samples=[Sample(9, names.of(read, 0))], names=names.by_hash)
    feedback = Feedback("id", 0, answer=hashed(key, "id", given), others=other_hashes(key, "id", given))
    assert Entry("id", logged, feedback=feedback).reward == reward


def test_units_keep_answers_apart_and_an_abstention_keeps_its_name():
    names = AnswerNames(Key(b"k"), "id", text=False)
    assert names.of("3 days", 0) != names.of("3 months", 1)
    assert names.of(ABSTAINED, 2) == ABSTAINED


def test_a_label_grades_a_reply_that_also_gave_its_reasons(wire, served):
    wire.script(Say('{"reasoning": "It is about a charge on the card.", "label": "billing"}'))
    id = served.chat(response_format={"type": "json_object"}).id
    for answer, reward in (("billing", 1), ({"label": "sales"}, 0), ({"label": "billing"}, 1)):
        rate(served, id, answer=answer)
        assert entry_of(served, id).reward == reward
