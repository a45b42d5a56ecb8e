from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from thinkrate.services.cli.stores import DEFAULT, Where, existing_store


def export(
    out: Path,
    /,
    *,
    everything: Annotated[bool, Parameter(name="--all", negative=())] = False,
    where: Where = DEFAULT,
) -> None:
    """Write the outcome log's audits as traces, with the right answer where feedback has shown it.

    Parameters
    ----------
    out
        A new .jsonl or .jsonl.gz file.
    everything
        Also write the requests that were not audited. They were stopped early, so cannot be replayed.
    """
    from thinkrate.router.learning.log.export import export as write

    with existing_store(where) as store:
        print(f"Wrote {write(store, out, everything=everything):,} traces to {out}.")
