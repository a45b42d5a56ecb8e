"""compose.yaml and deploy/, with no Docker: the same commands run as processes on loopback."""

import json
import os
import re
import shlex
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest
import redis
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import PROGRAMS
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, boxed, eventually
from thinkrate.router.engines.local import free_port

ROOT = Path(__file__).parents[1]
COMPOSE, DOCKERFILE = ((ROOT / name).read_text() for name in ("compose.yaml", "Dockerfile"))
SERVICES = yaml.safe_load(COMPOSE)["services"]
SECRET = "a-secret-of-enough-length"
START_SECONDS = 300


def test_only_the_router_is_published_and_nothing_runs_as_root():
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["router"]
    for service in SERVICES.values():
        assert service["user"] not in ("0", "root")
        assert service["healthcheck"]["test"]


def test_no_engine_fetches_an_address_that_a_client_names():
    engines = [service for name, service in SERVICES.items() if name.startswith("vllm")]
    assert engines
    for engine in engines:
        assert "--allowed-media-domains ${MEDIA_DOMAINS:-none.invalid}" in engine["command"]
        assert "stores" not in engine["networks"]


def test_images_are_pinned_to_the_versions_that_are_tested():
    stages = re.findall(r"^FROM (\S+)(?: AS (\w+))?", DOCKERFILE, re.MULTILINE)
    names = {name for _, name in stages}
    images = {image for image, _ in stages} - names - {"${VLLM_IMAGE}"}
    images.add(re.search(r"^ARG VLLM_IMAGE=(\S+)", DOCKERFILE, re.MULTILINE)[1])
    for service in SERVICES.values():
        if "image" in service:
            images.add(service["image"])
        else:
            assert service["build"]["target"] in names
            images.update(service["build"].get("args", {}).values())
    assert [image for image in images if not re.search(r":v?\d+\.\d+\.\d+(-[a-z-]+)?$", image)] == []
    tested = re.search(r"vllm[\w-]*==([\d.]+)", (ROOT / "requirements/vllm-cpu.txt").read_text())[1]
    assert {image.partition(":v")[2] for image in images if image.startswith("vllm/")} == {tested}
    locked = re.search(r"mlflow-skinny==(\S+)", (ROOT / "requirements/run.txt").read_text())[1]
    assert f"ghcr.io/mlflow/mlflow:v{locked}" in images


class Stack:
    """Services by name, with ports, hosts and volumes moved onto this machine."""

    def __init__(self, folder, upstream, exits):
        self.folder, self.exits, self.processes = folder, exits, {}
        self.ports = {port: free_port() for port in ("8400", "8401", "6379", "5000")}
        self.variables = {"THINKRATE_ADMIN_KEY": f"admin:{SECRET}", "THINKRATE_UPSTREAM": upstream}
        self.variables["THINKRATE_SECRET"] = SECRET[::-1]

    def local(self, text, name):
        text = re.sub(r"\$\{(\w+):[-?]([^}]*)}", lambda found: self.variables.get(*found.groups()), text)
        text = re.sub(r"0\.0\.0\.0|\b(redis|mlflow)(?=:\d)", "127.0.0.1", text)
        text = re.sub(r"\b\d{4}\b", lambda found: str(self.ports.get(found[0], found[0])), text)
        return re.sub(r"(?:^|(?<=///))/(state|data|mlflow)\b", str(self.folder / name), text)

    def place(self, name):
        """The folder and the environment of a service's container."""
        (self.folder / name).mkdir(exist_ok=True)
        own = {key: self.local(value, name) for key, value in SERVICES[name].get("environment", {}).items()}
        path = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
        return {"cwd": self.folder / name, "env": os.environ | own | path}

    def start(self, name):
        service, place = SERVICES[name], self.place(name)
        words = shlex.split(service["command"])
        if "build" in service:
            stage = DOCKERFILE.partition(f" AS {service['build']['target']}\n")[2]
            words = json.loads(re.search(r"ENTRYPOINT (.*)", stage)[1]) + words
        command = [self.local(word, name) for word in words]
        process = self.processes[name] = subprocess.Popen(command, start_new_session=True, **place)
        self.exits.callback(self.kill, process)
        probe = [self.local(word, name) for word in service["healthcheck"]["test"][1:]]

        def healthy():
            with suppress(subprocess.TimeoutExpired):
                pytest.fail(f"{name} ended with status {process.wait(1)}")
            return subprocess.run(probe, capture_output=True, **place).returncode == 0

        eventually(healthy, START_SECONDS)

    @staticmethod
    def kill(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def stack(wire, tmp_path):
    with ExitStack() as exits:
        stack = Stack(tmp_path, wire.url, exits)
        for name in ("redis", "mlflow", "learner", "router"):
            assert set(SERVICES[name].get("depends_on", ())) <= stack.processes.keys()
            stack.start(name)
        yield stack


def test_the_services_route_learn_and_keep_what_they_learned(wire, stack):
    wire.script(boxed(42))
    url, key = f"http://127.0.0.1:{stack.ports['8400']}", {"Authorization": f"Bearer {SECRET}"}
    question = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]}
    with httpx2.Client(base_url=url, headers=key, timeout=60) as router:
        assert httpx2.post(f"{url}/v1/chat/completions", json=question).status_code == 401
        reply = router.post("/v1/chat/completions", json=question).json()
        assert reply["thinkrate"]["answer"] == "42"
        assert router.post("/v1/feedback", json={"id": reply["id"], "reward": 1}).is_success
        eventually(lambda: re.search(r"thinkrate_outcomes_learned\S* 1\.0", router.get("/metrics").text), 120)
        assert router.get("/dashboard").is_success

    models = f"http://127.0.0.1:{stack.ports['5000']}/api/2.0/mlflow/registered-models/search"
    listed = subprocess.check_output(["thinkrate", "policy", "list"], text=True, **stack.place("learner"))
    assert f"Serving {reply['thinkrate']['policy']}" in listed
    assert httpx2.get(models, timeout=60).json()["registered_models"][0]["name"] == "thinkrate"

    stack.processes["router"].terminate()
    assert stack.processes["router"].wait(120) == 0
    with redis.Redis(port=stack.ports["6379"]) as store:
        lasting = {name for name in store.scan_iter() if store.ttl(name) == -1}
    stack.kill(stack.processes["redis"])
    stack.start("redis")
    with redis.Redis(port=stack.ports["6379"]) as store:
        assert set() < lasting <= set(store.scan_iter())


def test_every_metric_and_label_that_the_examples_name_is_served(wire, serve):
    tiers = [{"model": MODEL, "name": name, "completion-price": 1} for name in ("small", "large")]
    served = serve(wire.url, capacity=8, cascade={"main": tiers})
    served.chat(model="main")
    assert served.http.post("/v1/feedback", json={"id": served.chat().id, "reward": 1}).is_success
    labels = {
        sample.name: sample.labels.keys()
        for family in text_string_to_metric_families(served.http.get("/metrics").text)
        for sample in family.samples
    }
    panels = json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]
    triggers = yaml.safe_load((ROOT / "deploy/keda.yaml").read_text())["spec"]["triggers"]
    queries = [target["expr"] for scorers in panels for target in scorers["targets"]]
    (alerts,) = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    for query in [*queries, triggers[0]["metadata"]["query"], *(rule["expr"] for rule in alerts["rules"])]:
        names = re.findall(r"thinkrate_\w+", query)
        assert set() < set(names) <= labels.keys(), query
        for label in re.findall(r'\w+(?==~?")|(?<=by \()\w+', query):
            assert all(label in labels[name] for name in names), query
