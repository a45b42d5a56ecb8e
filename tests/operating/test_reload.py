"""Prices and task rules follow the config file, in every worker."""

import httpx2
import pytest

from tests.support.commands import serve_command
from tests.support.operations import scrape
from tests.support.tiers import PRICES, list_models
from tests.support.wire import Say, eventually

CONFIG = """
upstream = "{url}"
mlflow = "off"
learner = false
prompt-price = 0
completion-price = 1
{bare}
[[cascade.main]]
model = "small"
prompt-price = 0
completion-price = 1

[[cascade.main]]
model = "{reference}"
prompt-price = 0
completion-price = {price}

[task.triage]
{rules}
"""


@pytest.fixture
def write(wire, tmp_path):
    list_models(wire, dict.fromkeys(PRICES))
    wire.script(Say(tokens=10))

    def writing(bare="", price=10, rules="", reference="large"):
        text = CONFIG.format(url=wire.url, bare=bare, price=price, rules=rules, reference=reference)
        (tmp_path / "new.toml").write_text(text)
        (tmp_path / "new.toml").replace(tmp_path / "thinkrate.toml")

    return writing


def receipt(url, task="triage", model="main"):
    """The tier, and the price of a million tokens. Each call is a new connection, to any worker."""
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
    found = httpx2.post(f"{url}/v1/chat/completions", json=body | {"thinkrate": {"task": task}}, timeout=60)
    return found.json()["thinkrate"].get("tier"), round(found.json()["thinkrate"]["cost"] * 1e5)


def test_every_worker_takes_a_good_file_and_none_takes_a_bad_one(write, tmp_path):
    def logged(words, times=2):
        eventually(lambda: (tmp_path / "output").read_text().count(words) == times)

    def refused(url):
        return sorted(value for (name, _), value in scrape(url).items() if name == "thinkrate_config_refused")

    write()
    options = "--config", "thinkrate.toml", "--workers", "2", "--completion-price", "3"
    with serve_command(tmp_path, *options) as (process, url):
        eventually(lambda: refused(url) == [0, 0], 120)
        assert receipt(url) == ("large", 10)
        write(price=20, rules='tier = "small"', bare="max-samples = 3")
        logged("need a restart: `max-samples`.")

        def as_last_reloaded():
            return {(receipt(url), receipt(url, "other")) for _ in range(4)} == {
                (("small", 1), ("large", 20))
            }

        assert as_last_reloaded()
        assert receipt(url, model="medium") == (None, 3), "The command line still comes first."
        for bad, cause in [
            ({"rules": "tier = small"}, "is not a TOML file"),
            ({"rules": 'tier = "medium"', "reference": "medium"}, "pinned to the tier 'medium'"),
            ({"rules": 'check = "sql"'}, "no running scorer"),
            ({"bare": 'max-samples = "many"'}, "many"),
        ]:
            write(price=30, **bad)
            logged(cause)
            assert as_last_reloaded() and refused(url) == [1, 1]

        (tmp_path / "thinkrate.toml").write_text("")
        logged("Give either --upstream")
        assert as_last_reloaded()

        write(price=40, reference="medium")
        logged("need a restart: the cascade 'main'.")
        assert (receipt(url), refused(url)) == (("large", 20), [0, 0])
        process.terminate()
        assert process.wait(60) == 0
