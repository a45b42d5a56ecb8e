import base64
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.learning import bandit_sum, entry_of, metric, rate, report_of, settle, store_of
from tests.support.serving import PROBLEM, serving, settings_from
from tests.support.wire import MODEL, Say, boxed, eventually, in_thread
from thinkrate.router.learning.bandit import updates as updating
from thinkrate.router.learning.log.ids import PREFIX, read_id
from thinkrate.router.learning.log.keys import Key

LEARNED = "thinkrate_outcomes_learned"
VOTE = {"strategy": "vote", "samples": 4, "wait": True}


def drawn(served):
    """A request that the bandit chose for, after one that showed the typical length."""
    served.chat()
    return served.chat().id


def test_feedback_posted_at_once_to_another_replica_twice_counts_once(wire, serve, store_options, tmp_path):
    own_folder = {"state": tmp_path / "other"} if store_options["redis"] else {}
    first, second = serve(wire.url, **store_options), serve(wire.url, **store_options | own_folder)
    id = drawn(first)
    assert [rate(second, id, reward=1).status_code for _ in range(2)] == [200, 200]
    settle(store := store_of(first), 2)
    assert (bandit_sum(store, "rewards"), bandit_sum(store, "reward")) == (1, 1)
    for replica in (first, second):
        eventually(lambda replica=replica: metric(replica.http, LEARNED) == 1)
        eventually(lambda replica=replica: (report := report_of(replica)) and report.rewards == 1)
    assert metric(second.http, "thinkrate_feedback_total") == 2


def test_later_feedback_replaces_earlier(served):
    id, store = drawn(served), store_of(served)
    for given_, worth in (
        ({"reward": 1}, 1),
        ({"reward": 0.25}, 0.25),
        ({"answer": "42"}, 1),
        ({"answer": 7}, 0),
    ):
        assert rate(served, id, **given_).status_code == 200
        settle(store, 2)
        assert (bandit_sum(store, "rewards"), bandit_sum(store, "reward")) == (1, worth)
        (total,) = store.totals("day", by=[])
        assert (total.feedback, total.reward) == (1, worth)


@pytest.mark.parametrize("reward", [1, 0])
def test_one_reward_survives_a_restart(wire, serve, tmp_path, reward):
    with in_thread(serving(settings_from(upstream=[wire.url], state=tmp_path), MODEL)) as before:
        assert rate(before, drawn(before), reward=reward).status_code == 200
        late = before.chat().id
    after = serve(wire.url, state=tmp_path)
    settle(store := store_of(after), 3)
    eventually(lambda: metric(after.http, LEARNED) == 1)
    assert (bandit_sum(store, "rewards"), bandit_sum(store, "reward")) == (1, reward)
    assert entry_of(after, drawn(after)).episode.draw.shares == {"auto": 1}
    assert rate(after, late, reward=1).status_code == 200
    eventually(lambda: metric(after.http, LEARNED) == 2)


def test_every_kind_of_response_can_be_rated(served):
    chunk, *_ = served.chat(stream=True)
    response = served.client.responses.create(model=MODEL, input=PROBLEM)
    ids = [chunk.id, response.id, served.chat("Write a poem.").id, served.chat(thinkrate=VOTE).id]
    assert [rate(served, id, reward=1).status_code for id in ids] == [200] * 4
    eventually(lambda: metric(served.http, LEARNED) == 4)
    assert max(map(len, ids)) <= 64


@pytest.mark.parametrize("keep_text", [False, True])
def test_a_right_answer_grades_every_sample_by_value(wire, serve, keep_text):
    served = serve(wire.url, keep_text=keep_text)
    for answers, right, grades in [
        (("0.5", "1/2", r"\frac12", "3"), "0.50", [True, True, True, False]),
        (("0.5", "1/2", r"\frac12", "3"), r"It is \boxed{3}.", [False, False, False, True]),
        ((r"2\sqrt{2}", r"2\sqrt{2}", "2.83", "8"), r"\sqrt{8}", [True, True, False, False]),
        (("0.5", "1/2", r"\frac12", "3"), "Half of 6 is 6/2=3.\n#### 3", [False, False, False, True]),
        (("0.5", "1/2", r"\frac12", "3"), "The answer is 0.5.", [True, True, True, False]),
        (("C", r"\text{(C)}", "B", "C"), "c", [True, True, False, True]),
        (("1", "1", "2", "3"), 4, [False] * 4),
    ]:
        wire.script(*(boxed(answer, 10 + place) for place, answer in enumerate(answers)))
        id = served.chat(thinkrate=VOTE).id
        assert rate(served, id, answer=right).status_code == 200
        entry = entry_of(served, id)
        trace = entry.trace()
        assert [s.answer == trace.answer for s in sorted(trace.samples, key=lambda s: s.tokens)] == grades
        assert entry.reward == grades[0]


def test_a_right_answer_may_be_json(wire, served):
    wire.script(Say('{"b": [2.0], "a": 1}'))
    id = served.chat(response_format={"type": "json_object"}).id
    rate(served, id, answer={"a": 1, "b": [2]})
    assert entry_of(served, id).reward == 1


def test_bad_feedback_is_a_400_and_changes_nothing(served):
    id = drawn(served)
    bad = [{"reward": value} for value in (-0.01, 1.01, "1", True, None, [1], 10**400)]
    bad += [{}, {"reward": 1, "answer": "42"}, {"answer": " "}, {"answer": "x" * 10_001}, {"rewrd": 1}]
    for fields in bad:
        response = rate(served, id, **fields)
        assert response.status_code == 400, fields
        assert response.json()["error"]["message"]
    assert rate(served, id, reward=2).json()["error"]["param"] == "reward"
    for body in (
        b'{"id": "%b", "reward": NaN}' % id.encode(),
        b'{"reward": 1}',
        b'{"id": 5, "reward": 1}',
        b"[]",
    ):
        assert served.http.post("/v1/feedback", content=body).status_code == 400
    assert entry_of(served, id).feedback is None


def test_an_id_that_we_did_not_issue_is_a_404(wire, serve):
    served, stranger = serve(wire.url), serve(wire.url)
    id = served.chat().id
    altered = [
        id[:place] + ("A" if id[place] != "A" else "B") + id[place + 1 :] for place in range(0, len(id), 4)
    ]
    for other in (*altered, id[:-1], id + "A", id + "\n", "", "chatcmpl-123", "é" * 61, stranger.chat().id):
        assert rate(served, other, reward=1).status_code == 404, other
    assert metric(served.http, "thinkrate_feedback_total") == 0


def test_a_key_may_rate_only_its_own_requests(wire, serve):
    served = serve(wire.url, api_key=["ann:secret-of-ann-0123456789", "bob:secret-of-bob-0123456789"])
    ann, bob = ({"Authorization": f"Bearer secret-of-{name}-0123456789"} for name in ("ann", "bob"))
    id = served.chat(extra_headers=ann).id
    assert [rate(served, id, key, reward=1).status_code for key in (None, bob, ann)] == [401, 404, 200]


def test_an_id_from_a_replica_that_started_without_redis_is_never_called_unknown(wire, redis_server, serve):
    other = serve(wire.url, redis=redis_server.url)
    redis_server.kill()
    id = serve(wire.url, redis=redis_server.url).chat().id
    eventually(lambda: "share this replica's key" in other.app.state.learning.periodic.failing)
    redis_server.start()
    assert eventually(lambda: (status := rate(other, id, reward=1).status_code) != 503 and status) == 200


def test_a_reward_is_learned_even_if_its_episode_was_lost(wire, serve, monkeypatch):
    served = serve(wire.url)
    monkeypatch.setattr("thinkrate.router.learning.log.writer.HELD_BYTES", 0)
    rate(served, drawn(served), reward=0.5)
    eventually(lambda: metric(served.http, LEARNED) == 1)
    store = store_of(served)
    assert (store.counts().episodes, bandit_sum(store, "rewards"), bandit_sum(store, "reward")) == (0, 1, 0.5)


def test_a_right_answer_is_acknowledged_only_once_the_samples_that_it_grades_are_stored(
    wire, serve, monkeypatch
):
    monkeypatch.setattr("thinkrate.router.learning.service.FLUSH_SECONDS", 3600)
    served = serve(wire.url)
    id = served.chat().id
    assert store_of(served).entry(id) is None
    assert rate(served, id, answer="42").status_code == 200
    assert store_of(served).entry(id).reward == 1


def test_an_entry_that_cannot_be_learned_holds_up_no_other(served, monkeypatch, caplog):
    ids = [drawn(served), drawn(served)]
    update = updating.feedback_update
    monkeypatch.setattr(updating, "feedback_update", lambda played, reward: update(played, reward / reward))
    for id, reward in zip(ids, (0, 1), strict=True):
        rate(served, id, reward=reward)
    settle(store_of(served), 4)
    assert bandit_sum(store_of(served), "rewards") == 1
    assert f"learns nothing from request {ids[0]}" in caplog.text


def test_an_id_expires_with_its_age_or_its_episode(wire, serve):
    brief = serve(wire.url, keep_days=1e-5)
    id = brief.chat().id
    eventually(lambda: time.time() > read_id(id).time + 0.9)
    assert rate(brief, id, reward=1).status_code == 404

    served = serve(wire.url)
    ids = [served.chat().id for _ in range(3)]
    settle(store_of(served), 3)
    store_of(served).trim(0, 1)
    assert [rate(served, id, reward=1).status_code for id in ids] == [404, 404, 200]


def test_replicas_with_one_secret_never_store_it(wire, serve, redis_server):
    secret = "a secret of the operator's"
    first, second = (serve(wire.url, redis=redis_server.url, secret=secret) for _ in range(2))
    assert rate(second, first.chat().id, reward=1).status_code == 200
    assert not redis_server.client.keys("*blob:key:*")


def test_a_stream_that_broke_teaches_nothing(wire, served):
    served.chat()
    wire.script(Say(tokens=20, reset_at=5))
    text = served.post(stream=True, thinkrate={"samples": 1}).text
    assert '"error"' in text
    settle(store := store_of(served), 2)
    broken = store.recent().entries[0]
    assert broken.id in text
    rate(served, broken.id, reward=0)
    settle(store, 2)
    assert bandit_sum(store, "feedback") == store.totals("day", by=[])[0].feedback == 0


@given(st.binary(min_size=39, max_size=39), st.text())
def test_any_well_formed_id_is_read_and_none_is_believed(forged, caller):
    claim = read_id(PREFIX + base64.urlsafe_b64encode(forged).decode())
    assert not claim.signed_by(Key(b"k" * 32), caller)
