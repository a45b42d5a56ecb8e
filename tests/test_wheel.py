"""The wheel, installed with only its own dependencies and run outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import httpx2
import pytest
from mlflow import MlflowClient

from tests.support.commands import PROGRAMS, serve_command
from tests.support.serving import PROBLEM
from tests.support.traces import made_up_traces, write_lines
from tests.support.wire import MODEL, boxed
from thinkrate.router.files.policies import load_policy

ROOT = Path(__file__).parents[1]
FOLDERS = ("estimators", "policies", "router", "services")


def uv(*arguments):
    subprocess.run([PROGRAMS / "uv", "--quiet", *arguments], check=True, cwd=ROOT)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "--constraints", "requirements/run.txt", wheel)
    return folder


def test_the_wheel_holds_every_file_of_the_package(wheel):
    sources = {
        f"thinkrate/{path.relative_to(ROOT)}"
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("thinkrate/")} == sources


def test_every_extra_can_be_installed_together(tmp_path):
    lock = tmp_path / "lock.txt"
    uv("pip", "compile", "pyproject.toml", "--all-extras", "--python", sys.executable, "--output-file", lock)
    assert "\nvllm==" in lock.read_text()


def test_the_base_install_has_no_torch_and_names_the_extra(installed, tmp_path):
    assert not list(installed.glob("lib/*/site-packages/torch"))
    command = [installed / "bin" / "thinkrate", "serve", "--local", "any/model"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "pip install 'thinkrate[local]'" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_policy_and_its_evaluation_reach_mlflow_from_the_base_install(installed, tmp_path):
    write_lines(tmp_path / "traces.jsonl", made_up_traces())
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    for command in ("train traces.jsonl --out policy", "evaluate traces.jsonl --policy policy --repeats 1"):
        arguments = [installed / "bin" / "thinkrate", *command.split(), "--mlflow", uri]
        subprocess.run(arguments, cwd=tmp_path, check=True)
    client = MlflowClient(uri, uri)
    [version] = client.search_model_versions()
    assert version.tags["thinkrate.policy"] == load_policy(tmp_path / "policy").version
    assert len(client.search_runs([client.get_experiment_by_name("thinkrate").experiment_id])) == 2


def test_it_routes_with_the_shipped_policy_and_serves_the_dashboard(installed, wire, tmp_path):
    wire.script(boxed(42))
    question = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]}
    with (
        serve_command(tmp_path, "--upstream", wire.url, program=installed / "bin" / "thinkrate") as (_, url),
        httpx2.Client(base_url=url, timeout=60) as router,
    ):
        receipt = router.post("/v1/chat/completions", json=question).json()["thinkrate"]
        files = re.findall(r'(?:href|src)="(dashboard/[^"]+)"', router.get("/dashboard").text)
        assert len(files) > 3
        for path in (*files, "dashboard/api/frontier", "dashboard/api/requests"):
            assert router.get(path).is_success, path
    assert (receipt["answer"], receipt["policy"]) == ("42", load_policy(None).version)
