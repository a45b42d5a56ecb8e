import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from thinkrate.estimators.errors import InputError
from thinkrate.services.cli.stores import DEFAULT, Where, existing_store

SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def report(
    *,
    period: str = "7d",
    of_key: str | None = None,
    to: Annotated[Path | None, Parameter(name="--json")] = None,
    where: Where = DEFAULT,
) -> None:
    """Say what routing spent, saved and changed, by task, and what to do next.

    Parameters
    ----------
    period
        How far back to look: minutes, hours, days or weeks, as in 30m, 12h, 7d or 2w.
    of_key
        Only the traffic of the API key with this name.
    to
        Also write every figure to this JSON file.
    """
    import msgspec

    from thinkrate.router.files.text import replacing
    from thinkrate.router.report.build import build_report
    from thinkrate.services.cli.report_text import show_report

    if not (match := re.fullmatch(r"([1-9]\d{0,5}) ?([mhdw])", period.strip().lower())):
        raise InputError(f"--period is {period!r}, and must be like 30m, 12h, 7d or 2w.", "period")
    with existing_store(where) as store:
        found = build_report(store, int(match[1]) * SECONDS[match[2]], of_key)
    show_report(found)
    if to is not None:
        with replacing(to) as file:
            file.write(msgspec.json.format(msgspec.json.encode(found)) + b"\n")
