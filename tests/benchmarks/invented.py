"""Tiny workloads, whose figures can be worked out by hand."""

from benchmarks.workload import Question, Sample, Workload, write

TIERS = {"small": (0, 1), "large": (0, 10)}


def sample(model, answer, right, **fields):
    return Sample(model, f"The answer is \\boxed{{{answer}}}.", 5, 10, str(answer), answer == right, **fields)


def question(number, answers, **fields):
    """`answers` has each tier's samples. The right one is `number` doubled."""
    samples = [sample(model, each, 2 * number) for model, own in answers.items() for each in own]
    request = {"messages": [{"role": "user", "content": f"What is {number} times 2? Box the answer."}]}
    return Question(str(number), request, str(2 * number), samples, **fields)


def cascade(size=12):
    """The large tier is always right. The small one costs a tenth as much, and is right half the time."""
    answers = [{"small": [2 * n + n % 2], "large": [2 * n]} for n in range(size)]
    return Workload(TIERS, [question(n, own) for n, own in enumerate(answers)])


def one_model(size=12):
    """Of each question's eight samples, two are wrong, and differently so."""
    answers = [{"model": [2 * n] * 6 + [-1, -2]} for n in range(size)]
    return Workload({"model": (0, 1)}, [question(n, own) for n, own in enumerate(answers)])


def saved(workload, folder, name):
    write(folder / f"{name}.jsonl.gz", workload.tiers, workload.questions)
    return [name, "--workloads", str(folder)]
