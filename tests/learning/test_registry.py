"""`thinkrate policy` and MLflow: a real server, the default local store, and a server that hangs."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.support.commands import PROGRAMS
from tests.support.engines import answers_ok
from tests.support.learning import add_version, policy_command, policy_named, store_of
from tests.support.serving import PROBLEM
from tests.support.wire import eventually
from thinkrate.estimators.difficulty.prompts import prompt_features
from thinkrate.estimators.errors import InputError
from thinkrate.policies.episode import QueryContext
from thinkrate.router.engines.local import free_port
from thinkrate.router.files.policies import load_policy
from thinkrate.router.learning.registry.mirroring import mark_name
from thinkrate.router.learning.settings import StoreLocation
from thinkrate.router.learning.versions import evaluations, releases
from thinkrate.router.learning.versions.publishing import publish, publish_evaluation
from thinkrate.router.offline.evaluation.scorecard import Dataset
from thinkrate.router.outcomes.opening import open_store

SHIPPED, NEW, NEWER = load_policy(None), policy_named("new"), policy_named("newer")


@pytest.fixture
def mlflow_server(tmp_path):
    port = free_port()
    command = [PROGRAMS / "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db"]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        (tmp_path / "mlflow.log").open("wb") as log,
        subprocess.Popen(
            command, cwd=tmp_path, env=env, stdout=log, stderr=log, start_new_session=True
        ) as server,
    ):
        try:
            eventually(
                lambda: server.poll() is not None or answers_ok(f"http://127.0.0.1:{port}/health"), 300
            )
            assert server.poll() is None, (tmp_path / "mlflow.log").read_text()
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.fixture
def mlflow():
    import mlflow

    yield mlflow
    mlflow.set_tracking_uri(None)


def aliases(client):
    return {alias: int(number) for alias, number in client.get_registered_model("thinkrate").aliases.items()}


def test_versions_on_a_real_server(mlflow_server, mlflow, wire, serve, tmp_path, capsys):
    served = serve(wire.url, state=tmp_path / "router", learner=False)
    where = ["--state", tmp_path / "router", "--mlflow", mlflow_server]
    mlflow.set_tracking_uri(mlflow_server)
    client = mlflow.MlflowClient()

    # Trained on another machine, which shares only MLflow with the router.
    assert "version 1 in MLflow" in publish(
        NEW, StoreLocation(state=tmp_path / "laptop", mlflow=mlflow_server)
    )
    run = client.get_run(client.get_model_version("thinkrate", "1").run_id)
    assert (run.info.status, run.data.params["questions"]) == ("FINISHED", str(NEW.card.questions))
    assert len(run.data.metrics) >= len(NEW.card.scores) + len(NEW.card.importances)
    curve = sorted(client.get_metric_history(run.info.run_id, "curve/tokens"), key=lambda point: point.step)
    tokens = sorted((each.result.tokens * NEW.card.typical for each in NEW.card.curve), reverse=True)
    assert [point.value for point in curve] == pytest.approx(tokens)

    policy_command("promote", "1", *where)
    eventually(lambda: served.chat().thinkrate["policy"] == NEW.version)
    assert aliases(client) == {"serving": 1}
    model = mlflow.pyfunc.load_model("models:/thinkrate@serving")
    difficulty = NEW.difficulty(QueryContext(prompt_features([("user", PROBLEM)])))
    assert model.predict([PROBLEM]) == model.predict({"prompt": [PROBLEM]}) == [difficulty]
    assert model.get_raw_model().version == NEW.version

    policy_command("rollback", *where)
    eventually(lambda: served.chat().thinkrate["policy"] == SHIPPED.version)
    assert aliases(client) == {"serving": 2}
    policy_command("list", *where[:2])
    assert not (tmp_path / "router" / "mlflow").exists()
    assert "The rollback stands" in capsys.readouterr().out

    broken = client.create_run(run.info.experiment_id).info
    client.log_text(broken.run_id, "{", "policy/data/policy.json")
    client.create_model_version("thinkrate", f"{broken.artifact_uri}/policy", broken.run_id)
    with pytest.raises(InputError, match="no policy version '3'"):
        policy_command("promote", "3", *where)
    assert "MLflow's version 3 is refused" in capsys.readouterr().err
    assert aliases(client) == {"serving": 2}


def test_the_learner_keeps_a_local_registry_in_step(mlflow, wire, serve, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    state = tmp_path / "a folder #1"
    store = store_of(serve(wire.url, state=state))
    assert not (state / "mlflow").exists()
    releases.promote(store, add_version(store, NEW), 0.25)
    eventually(lambda: mark_name(None) in store.values(), 300)
    policy_command("list", "--state", state)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[:3] for line in lines[2:4]] == [
        [NEW.version, "2", "candidate"],
        [SHIPPED.version, "1", "serving"],
    ]
    assert lines[-1] == f"Serving {SHIPPED.version}. {NEW.version} has 25% of the traffic."
    policy_command("list", "--json", "--state", state)
    assert json.loads(capsys.readouterr().out)["candidate"] == NEW.version

    mlflow.set_tracking_uri(f"sqlite:///{state}/mlflow/mlflow.db")
    assert aliases(mlflow.MlflowClient()) == {"serving": 1, "candidate": 2}
    assert mlflow.pyfunc.load_model("models:/thinkrate/2").get_raw_model().version == NEW.version
    assert list(tmp_path.iterdir()) == [state]


def test_what_mlflow_holds_after_training_and_evaluating(mlflow, tmp_path):
    where = StoreLocation(state=tmp_path)
    publish(NEW, where)
    evaluation = replace(
        evaluations.beside(SHIPPED, None),
        policy=NEW.version,
        datasets=[Dataset("sums", "m", 9, 9, "0123abcd")],
    )
    assert publish_evaluation(evaluation, where) == f"The evaluation is kept with version {NEW.version}."
    assert publish_evaluation(replace(evaluation, policy="unheard of"), where) == ""
    assert publish_evaluation(evaluation, StoreLocation(state=tmp_path / "unused")) == ""
    assert not (tmp_path / "unused").exists()

    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow/mlflow.db")
    client, model = mlflow.MlflowClient(), mlflow.pyfunc.load_model("models:/thinkrate@serving")
    assert model.get_raw_model().version == NEW.version
    assert model.metadata.signature.inputs.input_types() == [mlflow.types.DataType.string]
    assert model.predict([PROBLEM, "Hello"])[0] == model.predict({"prompt": [PROBLEM]})[0]

    trained = client.get_run(client.get_model_version("thinkrate", "1").run_id)
    results = {position.weights: position.result for position in NEW.card.curve}
    for effort, weights in NEW.efforts.items():
        tokens = trained.data.metrics[f"{effort}_tokens"]
        assert tokens == pytest.approx(results[weights].tokens * NEW.card.typical)
    assert sorted(each.dataset.name for each in trained.inputs.dataset_inputs) == sorted(NEW.card.sources)

    query = f"tags.`mlflow.parentRunId` = '{trained.info.run_id}'"
    (scored,) = client.search_runs([trained.info.experiment_id], query)
    assert {f"{effort}_accuracy" for effort in NEW.efforts} <= scored.data.metrics.keys()
    (used,) = client.get_run(scored.info.run_id).inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == ("sums", "0123abcd")


def test_mlflow_accepts_connections_and_never_replies(wire, serve, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with closing(open_store(tmp_path)) as store:
        releases.promote(store, add_version(store, NEW))
        releases.promote(store, add_version(store, NEWER))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://user:hunter2@127.0.0.1:{silent.getsockname()[1]}"
        served = serve(wire.url, state=tmp_path, mlflow=uri)
        assert served.chat().thinkrate["policy"] == NEWER.version
        policy_command("rollback", "--state", tmp_path, "--mlflow", uri)
        eventually(lambda: served.chat().thinkrate["policy"] == NEW.version)
        failure = eventually(lambda: served.app.state.learning.periodic.failing.get("update MLflow"), 300)
    said = capsys.readouterr()
    assert "MLflow is behind" in said.err
    assert "hunter2" not in said.err + failure


def test_a_command_names_a_store_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match="No router has used"):
        policy_command("list", "--state", tmp_path / "mistyped")
    assert not list(tmp_path.iterdir())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Redis cannot be used"):
            policy_command("rollback", "--redis", f"redis://127.0.0.1:{closed.getsockname()[1]}")


def test_serving_and_learning_import_nothing_heavy():
    code = (
        "import sys, thinkrate.router.learning.service, thinkrate.services.cli.policy;"
        "print(sorted({'mlflow', 'sklearn', 'scipy', 'pandas', 'sqlalchemy', 'redis'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "[]\n"
