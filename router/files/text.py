"""Read users' text files, plain or gzipped, and write files that are whole or absent."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from thinkrate.estimators.errors import InputError

MAX_LINE_CHARS = 256 * 2**20

_UNDECODED = re.compile("[\udc80-\udcff]")
_VALUE = re.compile(r"[^\s,\ufeff]")


def text_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with their ends."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), 1):
                if len(line) == MAX_LINE_CHARS:
                    raise InputError(f"{path}, line {number}: longer than {MAX_LINE_CHARS:,} characters.")
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
                if "\0" in line:
                    raise InputError(f"{path}, line {number}: has NUL bytes. Save the file as UTF-8 text.")
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. Blank lines are skipped, and NaN, as data frames write it, is null."""
    for number, line in enumerate(text_lines(path), 1):
        # Files joined with `cat` keep their byte order marks.
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            value = json.loads(line, parse_constant=lambda _: None)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise InputError(
                f"{path}, line {number}: not valid JSON ({cause}). Each line must be one whole JSON object."
            ) from None
        yield number, value


def json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """As `json_lines`, but a value may take several lines, or share one."""
    text = "".join(text_lines(path))
    decoder = json.JSONDecoder(parse_constant=lambda _: None)
    number, start, end = 1, 0, 0
    while found := _VALUE.search(text, end):
        number += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            begun = "" if error.lineno == number else f", in the value that begins on line {number}"
            raise InputError(
                f"{path}, line {error.lineno}: not valid JSON ({error.msg}, column {error.colno}){begun}."
            ) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: not valid JSON ({error}).") from None
        yield number, value


def as_text(value: Any) -> Any:
    """Spell a number as text, as ids and answers are compared. Anything else stays as it is."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, int | float) else value


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only if the block ends well."""
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(target.stat().st_mode if target.exists() else 0o666)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with draft.open("wb") as file:
            if path.suffix.lower() == ".gz":
                with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
                    yield packed  # type: ignore[misc]
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
