from typing import Annotated

from cyclopts import Parameter, validators


def demo(
    *,
    seed: int = 0,
    questions: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=180))] = 100,
    keep_serving: Annotated[bool, Parameter(negative=())] = False,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 0,
) -> None:
    """See a cascade and a student save, and a vote gain accuracy, with two small models on your CPU.

    It needs no GPU and no key. The first run downloads 1 GB of models.

    Parameters
    ----------
    seed
        Chooses the questions. Samples and audits are drawn afresh in every run.
    questions
        How many the vote is asked, up to 180. The cascade and the student are each asked twice as many.
    keep_serving
        Leave the router running afterwards, so that you can open its dashboard.
    port
        The router's port. With 0, any free one.
    """
    import uvloop

    from thinkrate.services.demo.run import run

    uvloop.run(run(seed, questions, port, keep_serving=keep_serving))
