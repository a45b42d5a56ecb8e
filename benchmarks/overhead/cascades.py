"""The wide timings of cascades. Each group has a new router, and waits for trust where it needs that.

The fake engine embeds for the student, so its rows leave out the encoder: `benchmarks.student_load` has that.
"""

import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import httpx2

from benchmarks.overhead import measure, proxies
from tests.support.commands import PROGRAMS
from tests.support.wire import MODEL

TIERS = {
    "small": f'model = "{MODEL}"\nname = "small"\nfields = {{ errs = 0.004 }}\ncompletion-price = 1',
    "medium": f'model = "{MODEL}"\nname = "medium"\nfields = {{ errs = 0.002 }}\ncompletion-price = 4',
    "large": f'model = "{MODEL}"\nname = "large"\ncompletion-price = 20',
    "student": "student = true",
}
TRUSTED = 20
"""Replies in a row from a cheap tier."""
SETTLING = 1000
"""Requests after that, by which audits and fits have thinned out."""
MOST_REQUESTS = 20_000
Row = tuple[str, float]


class Traffic:
    def __init__(self, client: httpx2.Client, pid: int, state: Path) -> None:
        self.client, self.pid, self.state, self.chance = client, pid, state, Random(0)

    def question(self, labels: int = 5, words: int = 20) -> dict:
        """One that has not been asked before."""
        text = f"topic_{self.chance.randrange(labels)} {self.chance.randbytes(3 * words).hex(' ', 3)}"
        label = {"enum": [f"topic_{number}" for number in range(labels)]}
        return {"labels": labels, "messages": [{"role": "user", "content": text}]} | form({"label": label})

    def ask(self, body: dict, **options: str) -> dict:
        body = body | {"model": "main", "thinkrate": {"task": "tickets"} | options}
        return self.client.post("/v1/chat/completions", json=body).raise_for_status().json()["thinkrate"]

    def ms(self, send: Callable[[], object]) -> float:
        return measure.repeated_ms(self.pid, send, settle=measure.SETTLE_SECONDS)

    def earn_trust(self, send: Callable[[], dict]) -> float:
        """The CPU for each request until then, with its audits and the fits."""
        cpu, run = measure.cpu_seconds(self.pid), 0
        for count in range(1, MOST_REQUESTS):
            run = 0 if send()["tier"] == "large" else run + 1
            if run == TRUSTED:
                return 1000 * (measure.cpu_seconds(self.pid) - cpu) / count
        raise RuntimeError(f"No cheap tier was trusted in {MOST_REQUESTS} requests.")


def form(properties: dict) -> dict:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "result", "schema": schema}}}


def trusted(traffic: Traffic) -> Iterator[Row]:
    yield "earning trust", traffic.earn_trust(lambda: traffic.ask(traffic.question()))
    for _ in range(SETTLING):
        traffic.ask(traffic.question())
    yield "trusted", traffic.ms(lambda: traffic.ask(traffic.question()))
    yield "a prompt ten times as long", traffic.ms(lambda: traffic.ask(traffic.question(words=200)))


def student(traffic: Traffic) -> Iterator[Row]:
    for labels in (3, 30):

        def send(labels: int = labels) -> dict:
            return traffic.ask(traffic.question(labels), task=f"labels-{labels}")

        yield f"{labels} labels, earning trust", traffic.earn_trust(send)
        yield f"{labels} labels, trusted", traffic.ms(send)


def checked(traffic: Traffic) -> Iterator[Row]:
    for tokens in (300, 3_000):
        body = measure.request({"prose": True, "tokens": tokens})
        yield f"{tokens:,}-token replies", traffic.ms(partial(traffic.ask, body, check="passes"))


def validated(traffic: Traffic) -> Iterator[Row]:
    for count in (10, 100):
        value = {"type": "string", "pattern": r"^value \d+$"}
        body = measure.request({"fields": count} | form({f"field_{n}": value for n in range(count)}))
        yield f"{count} fields", traffic.ms(partial(traffic.ask, body, task=f"fields-{count}"))


def sessions(traffic: Traffic) -> Iterator[Row]:
    for count in (20, 200):
        step = [*traffic.question()["messages"], {"role": "assistant", "content": '{"label": "topic_0"}'}]

        def send(earlier: list = step * (count // 2)) -> dict:
            body, session = traffic.question(), f"user-{traffic.chance.randrange(100)}"
            return traffic.ask(body | {"messages": earlier + body["messages"]}, session=session)

        yield f"{count} turns", traffic.ms(send)


def tasks(traffic: Traffic) -> Iterator[Row]:
    for count in (20, 200):

        def send(count: int = count) -> dict:
            return traffic.ask(traffic.question(), task=f"task-{traffic.chance.randrange(count)}")

        for _ in range(10 * count):
            send()
        yield f"{count}, a request", traffic.ms(send)
        for path in ("/admin/tasks", "/metrics"):
            cpu = measure.repeated_ms(traffic.pid, lambda at=path: traffic.client.get(at).raise_for_status())
            yield f"{count}, {path}", cpu
        cpu = measure.cpu_seconds(traffic.pid)  # Once, since its reply is then kept for a while.
        traffic.client.get("/dashboard/api/overview?period=day").raise_for_status()
        yield f"{count}, the Overview", 1000 * (measure.cpu_seconds(traffic.pid) - cpu)
        yield f"{count}, an idle second", measure.repeated_ms(traffic.pid, partial(time.sleep, 1))
        yield f"{count}, thinkrate report", command_ms("report", "--state", traffic.state)


def command_ms(*arguments: str | Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([PROGRAMS / "thinkrate", *arguments], check=True, capture_output=True)
    return 1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


GROUPS = {
    "cascade of 2 tiers": (trusted, ("small", "large"), ()),
    "cascade of 3 tiers": (trusted, ("small", "medium", "large"), ()),
    "cascade with a student": (student, ("student", "large"), ("--student-encoder", MODEL)),
    "cascade with a check": (checked, ("small", "large"), ("--judge", "off")),
    "cascade with a schema": (validated, ("small", "large"), ()),
    "cascade with sessions": (sessions, ("small", "large"), ()),
    "cascade with many tasks": (tasks, ("small", "large"), ()),
}


def rows(folder: Path, engine: str, only: str) -> Iterator[Row]:
    for name, (group, tiers, options) in GROUPS.items():
        if only not in name:
            continue
        with TemporaryDirectory(dir=folder) as work:
            config = Path(work, "thinkrate.toml")
            config.write_text("".join(f"[[cascade.main]]\n{TIERS[tier]}\n" for tier in tiers))
            options += ("--config", str(config), "--scorer", f"passes=verifier:{engine}/pass")
            with (
                proxies.proxy("thinkrate", Path(work), engine, *options) as router,
                httpx2.Client(base_url=router.url, timeout=120) as client,
            ):
                measure.wait_for_quiet(router.pid)
                state = Path(work, str(client.base_url.port))
                for case, cpu in group(Traffic(client, router.pid, state)):
                    yield f"{name}, {case}", cpu
        httpx2.get(f"{engine}/stats")
