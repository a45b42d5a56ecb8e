"""The log as a trace file, for `thinkrate evaluate`, `train` and `simulate`."""

import gzip
import tempfile
from contextlib import nullcontext
from pathlib import Path

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.router.files.traces import check_trace_name
from thinkrate.router.outcomes.store import ANY, Filter, Store, scan


def export(store: Store, out: Path, *, everything: bool) -> int:
    """Write the audits, or every request, newest first. The file appears whole or not at all."""
    check_trace_name(out)
    if out.exists():
        raise InputError(f"{out} exists already. Name a new file.", "out")
    count = 0
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".writing-") as scratch:
        draft = Path(scratch, out.name)
        draft.touch(0o600)
        with (
            draft.open("wb") as raw,
            gzip.open(raw, "wb", 5) if out.suffix == ".gz" else nullcontext(raw) as file,
        ):
            for entry in scan(store, ANY if everything else Filter(audited=True)):
                chat = entry.episode is not None and entry.episode.endpoint == "chat"
                if chat and (record := entry.trace()).samples and (everything or record.complete):
                    file.write(msgspec.json.encode(record) + b"\n")
                    count += 1
        if not count:
            hint = "requests." if everything else "audits. Serve with --audits, or export with --all."
            raise InputError(f"The log holds no {hint}")
        draft.replace(out)
    return count
