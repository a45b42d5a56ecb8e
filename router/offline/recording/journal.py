"""The samples of a recording that is under way. Each is appended as it ends, so a kill loses none."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample

JOURNAL_FORMAT = 3


class SampleSource(Struct, frozen=True):
    """What makes a sample: an arm, a cascade's tier, or with neither the model itself."""

    arm: str | None = None
    tier: str | None = None


class SampleSlot(Struct, frozen=True, array_like=True):
    """The place of one sample in a recording."""

    id: str
    arm: str | None
    index: int
    tier: str | None = None

    @property
    def source(self) -> SampleSource:
        return SampleSource(self.arm, self.tier)


class JournalEntry(Struct, frozen=True):
    format: int
    slot: SampleSlot
    request: str
    """A digest of what was asked, so that samples of different requests are never mixed."""
    sample: Sample


class Stored(Struct, frozen=True, gc=False):
    offset: int
    size: int
    request: str
    tokens: int
    prompt_tokens: int | None


class _Version(Struct):
    format: int


class Journal:
    """Texts stay on disk, and memory holds only where each is."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self.stored: dict[SampleSlot, Stored] = {}
        self.size = 0
        file.seek(0)
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n"):
                self._index(self._decode(line, number), len(line))
        self.rewind(self.size)  # A kill may have torn the last line.

    def add(self, slot: SampleSlot, request: str, sample: Sample) -> None:
        entry = JournalEntry(JOURNAL_FORMAT, slot, request, sample)
        line = msgspec.json.encode(entry) + b"\n"
        self._file.write(line)
        self._file.flush()
        self._index(entry, len(line))

    def sample(self, slot: SampleSlot) -> Sample:
        stored = self.stored[slot]
        return msgspec.json.decode(
            os.pread(self._file.fileno(), stored.size, stored.offset), type=JournalEntry
        ).sample

    def rewind(self, size: int) -> None:
        """Forget what was added since the journal had this size."""
        self._file.truncate(size)
        self.size = size
        self.stored = {slot: stored for slot, stored in self.stored.items() if stored.offset < size}

    def _index(self, entry: JournalEntry, size: int) -> None:
        sample = entry.sample
        self.stored[entry.slot] = Stored(self.size, size, entry.request, sample.tokens, sample.prompt_tokens)
        self.size += size

    def _decode(self, line: bytes, number: int) -> JournalEntry:
        try:
            version = msgspec.json.decode(line, type=_Version).format
            if version <= JOURNAL_FORMAT:
                return msgspec.json.decode(line, type=JournalEntry)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path}, line {number}: {error}. Delete that line to go on.") from None
        raise InputError(
            f"{self.path}: journal format {version} is newer than this release reads ({JOURNAL_FORMAT}). "
            "Upgrade thinkrate."
        )


@contextmanager
def open_journal(out: Path) -> Iterator[Journal]:
    """Hold the journal beside `out` against other runs. An empty one is removed on leaving."""
    path = out.with_name(f"{out.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.", "out") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is recording to {out}.", "out") from None
        journal = Journal(path, file)
        try:
            yield journal
        finally:
            if not journal.size:
                path.unlink(missing_ok=True)
