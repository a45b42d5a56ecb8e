"""Made-up traces, and the `thinkrate` command as users run it."""

import json
import subprocess
from random import Random

from tests.support.commands import PROGRAMS


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def made_up_traces(count=40, samples=12):
    """Every other question is hard: its samples are longer, and scattered over wrong answers."""
    rng = Random(0)

    def sample(hard):
        right = rng.random() < (0.5 if hard else 0.97)
        return {"answer": 1 if right else rng.randint(2, 9), "tokens": rng.randint(100, 900 if hard else 300)}

    return [
        {"id": f"q{n}", "answer": 1, "samples": [sample(n % 2) for _ in range(samples)]} for n in range(count)
    ]


def thinkrate(*arguments, folder=None):
    command = [PROGRAMS / "thinkrate", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


TIERS = [
    {"name": "small", "model": "s", "prompt_price": 0.1, "completion_price": 0.4},
    {"name": "large", "model": "l", "prompt_price": 2.5, "completion_price": 10},
]


def made_up_cascade(count=200, tiers=TIERS, rights=(0.97, 0.97), samples=(3, 1)):
    """Each tier is right at its own rate, and its mistakes are scattered."""
    rng = Random(0)

    def sample(n, tier, right):
        answer = -n if rng.random() < right else rng.randint(2, 10**6)
        return {"answer": answer, "tokens": rng.randint(150, 250), "prompt_tokens": 60, "tier": tier["name"]}

    return [
        {
            "id": f"q{n}",
            "model": "main",
            "answer": -n,
            "tiers": tiers,
            "samples": [
                sample(n, *own)
                for *own, times in zip(tiers, rights, samples, strict=True)
                for _ in range(times)
            ],
        }
        for n in range(count)
    ]
