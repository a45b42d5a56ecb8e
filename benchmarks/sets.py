"""The trials behind the manual's figures, in named sets. Each setting is a table."""

from typing import NamedTuple

LABELS = ("label-mmlu", "label-medical", "label-science", "label-intent")
CASCADES = tuple(
    f"cascade-{name}"
    for name in ("gsm8k", "gsm8k-open", "tools", "effort", "math", "math-open", "crux", "dates")
)
EVERYDAY = ("exams", "dates", "judge")
MODELS = ("gpt-oss-20b", "nemotron-nano-9b-v2", "phi-4-reasoning", "gpt-4o-mini")
PASSES = "--passes 8"
CHECKED = "--check --learn 1 -- --judge off"


class Setting(NamedTuple):
    arguments: str
    """For `benchmarks.trial`."""
    workloads: tuple[str, ...]


SETS = {
    "readme": [
        Setting("--learn 3", ("label-mmlu",)),
        Setting("--learn 2 --student alone", ("label-intent",)),
        Setting("--learn 3", ("cascade-gsm8k",)),
        Setting("--learn 3", ("cascade-tools",)),
        Setting("--learn 6", ("prose-rag",)),
        Setting(CHECKED, ("check-code",)),
        Setting(f"{PASSES} -- --match vote:8", ("dates",)),
    ],
    "labels": [Setting("--learn 3", LABELS), Setting("--learn 3", ("rare-fraud",))],
    "student": [
        Setting(f"--learn 2 --student {place}", ("label-intent", "rare-fraud", "label-mmlu"))
        for place in ("alone", "first")
    ],
    "cascades": [
        Setting(evidence, CASCADES)
        for evidence in ("--train --labels", "--train", "--learn 3", "--learn 3 --feedback 0.3", "")
    ],
    "prose": [
        Setting("--learn 6", ("prose-rag",)),
        Setting("--learn 3", ("prose-rag-weak", "prose-translate", "prose-facts")),
        Setting("--learn 3 --judge blind", ("prose-rag-weak",)),
    ],
    "code": [Setting(CHECKED, ("check-code",))],
    "match": [
        Setting(f"{PASSES} -- --match vote:8", EVERYDAY + MODELS),
        Setting(f"{PASSES} -- --match vote:40", MODELS),
    ],
    "efforts": [
        Setting(f"{PASSES} -- --effort low", EVERYDAY + MODELS),
        Setting(PASSES, EVERYDAY + MODELS),
        Setting(f"{PASSES} --form json", EVERYDAY),
        Setting(f"{PASSES} --form tool", EVERYDAY),
        Setting(f"{PASSES} --train --labels", EVERYDAY),
    ],
}
