"""The whole loop on two replicas, Redis and a learner of its own, with and without crashes."""

import itertools
import json
import re
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from random import Random

import httpx2

from tests.support.commands import PROGRAMS, serve_command
from tests.support.engines import answers_ok
from tests.support.learning import bandit_sum, metric, policy_command, rate
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, boxed, eventually
from thinkrate.router.engines.local import free_port
from thinkrate.router.learning.log.ids import read_id
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.opening import open_store

LEARNED = "thinkrate_outcomes_learned"
SECRET = "zanzibar"


@contextmanager
def learner_command(folder, *arguments):
    port = free_port()
    command = [PROGRAMS / "thinkrate", "learner", "--learner-port", str(port), *arguments]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            eventually(
                lambda: process.poll() is not None or answers_ok(f"http://127.0.0.1:{port}/healthz"), 120
            )
            assert process.poll() is None
            yield process
        finally:
            process.kill()


@contextmanager
def repeating(*steps):
    """Run each step again and again in a thread of its own, and fail if any of them does."""
    done, errors = threading.Event(), []

    def repeat(step):
        try:
            while not done.wait(0.05):
                step()
        except BaseException as error:  # noqa: BLE001 (raised again in the test's thread)
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=[step]) for step in steps]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]


def test_from_traffic_to_feedback_retraining_promotion_and_rollback(
    wire, redis_server, serve, tmp_path, capsys
):
    rng, numbers, versions, rated = Random(0), itertools.count(10), [], []
    options = {}

    def respond(body, _):
        right = 7 * int(re.search(r"\d+", body["messages"][0]["content"])[0])
        return boxed(right + (right % 3 == 0) * rng.randrange(3), rng.randrange(10, 40))

    def ask():
        number = next(numbers)
        here, there = replicas[number % 2], replicas[1 - number % 2]
        reply = here.chat(
            f"A crate from {SECRET} holds {number} rows of 7 apples. How many apples are in it?", options
        )
        versions.append(reply.thinkrate["policy"])
        assert rate(there, reply.id, answer=7 * number).status_code == 200
        rated.append(versions[-1])

    def all_serve(version):
        eventually(lambda: versions[-4:] == [version] * 4)

    wire.respond = respond
    replicas = [serve(wire.url, redis=redis_server.url, learner=False, audits=1) for _ in range(2)]
    store = replicas[0].app.state.learning.shared.store
    where = ["--redis", redis_server.url, "--mlflow", f"sqlite:///{tmp_path}/mlflow.db", "--state", tmp_path]
    first = releases.read(store).serving
    with learner_command(tmp_path, *where, "--retrain-after", "48", "--auto-promote") as learner:
        with repeating(ask):
            eventually(
                lambda: sum(metric(r.http, "thinkrate_audits_total", end="finished") for r in replicas) >= 48,
                120,
            )
        options["samples"] = 32  # Such requests are not audited, which saves the test's time.
        candidate = eventually(
            lambda: next((v for v in releases.read(store).versions[1:] if v.number), None), 400
        )
        assert (candidate.source, candidate.evidence.against) == ("learner", first)
        assert "a loss of 1% is not ruled out" in candidate.evidence.verdict, "The questions are too few."
        assert releases.read(store).serving == first
        learner.terminate()
        assert learner.wait() == 0

    where[3] = "off"
    with learner_command(tmp_path, *where):
        with repeating(ask):
            policy_command("promote", str(candidate.number), *where)
            all_serve(candidate.name)
            policy_command("rollback", *where)
            all_serve(first)
        for replica in replicas:
            eventually(lambda replica=replica: metric(replica.http, LEARNED) == rated.count(first))
    assert store.state("progress")[f"learned:{candidate.name}"] == rated.count(candidate.name) > 0

    capsys.readouterr()
    policy_command("estimate", "--json", *where)
    (model,) = json.loads(capsys.readouterr().out)
    assert model["rated"] == model["requests"] == rated.count(first)
    artifacts = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any(path.name == "evidence.json" for path in artifacts)
    assert not [path for path in artifacts if SECRET.encode() in path.read_bytes()]


def test_acknowledged_feedback_is_learned_once_through_three_crashes(wire, redis_server, tmp_path):
    options = ["--redis", redis_server.url, "--mlflow", "off"]
    body = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]}
    urls, rewards, killed, rng = [], {}, set(), Random(0)

    def start_replica(name):
        (tmp_path / name).mkdir(exist_ok=True)
        command = serve_command(tmp_path / name, "--upstream", wire.url, "--no-learner", *options)
        process, url = stack.enter_context(command)
        urls.append(url)
        return process

    def post(path, json):
        """The reply of a replica, or None if it has been killed."""
        url = rng.choice(urls)
        try:
            return http.post(url + path, json=json)
        except httpx2.TransportError:
            assert url in killed
            return None

    def acknowledge(id, reward):
        while (
            reply := post("/v1/feedback", {"id": id, "reward": reward})
        ) is None or reply.status_code == 503:
            threading.Event().wait(0.02)
        assert reply.status_code == 200
        rewards[id] = reward

    def traffic():
        if (reply := post("/v1/chat/completions", body)) is not None:
            assert reply.status_code == 200
            for _ in range(rng.randrange(1, 4)):
                acknowledge(reply.json()["id"], rng.randrange(2))

    def after_more_feedback():
        wanted = len(rewards) + 30
        eventually(lambda: len(rewards) >= wanted, 60)

    with ExitStack() as stack:
        http = stack.enter_context(httpx2.Client(timeout=60))
        store = stack.enter_context(closing(open_store(tmp_path, redis_server.url)))
        replica, _ = start_replica("a"), start_replica("b")
        learner = stack.enter_context(learner_command(tmp_path, *options))
        with repeating(traffic, traffic, traffic):
            after_more_feedback()
            killed.add(urls[0])
            replica.kill()
            del urls[0]
            after_more_feedback()
            learner.kill()
            start_replica("a")
            stack.enter_context(learner_command(tmp_path, *options))
            after_more_feedback()
            redis_server.kill()
            calls = len(wire.bodies)
            for url in urls:
                assert http.post(f"{url}/v1/chat/completions", json=body).status_code == 200
            assert len(wire.bodies) > calls
            redis_server.start()
            after_more_feedback()
        for url in urls:
            with httpx2.Client(base_url=url) as one:
                eventually(lambda one=one: metric(one, LEARNED) == len(rewards))
        eventually(lambda: not store.counts().unlearned)
        drawn = [reward for id, reward in rewards.items() if read_id(id).samples]
        assert len(drawn) > 10  # Its samples never differ, so the task soon stops voting.
        assert (bandit_sum(store, "feedback"), bandit_sum(store, "reward")) == (len(rewards), sum(drawn))
