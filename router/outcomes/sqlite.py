"""The embedded store: one SQLite file, shared by the processes of one host.

Batches travel as one JSON parameter. SQLite gives up the GIL for each row of `executemany`, and winning
it back from a busy event loop takes far longer than writing the row.
"""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from thinkrate.router.outcomes.entries import OUTCOME_FORMAT, Entry, Feedback
from thinkrate.router.outcomes.migration import upgrade
from thinkrate.router.outcomes.store import (
    ANY,
    TIMEOUT_SECONDS,
    TRIMMED,
    UPDATES,
    WRITER_SECONDS,
    Batch,
    Counts,
    Filter,
    Increments,
    Page,
    RewardFunction,
    StoreError,
    decode_entry,
    encode,
    newer_format,
    relearn,
)
from thinkrate.router.outcomes.task_sums import KEPT_SECONDS, TaskSpan, TaskTotal, add_amounts
from thinkrate.router.outcomes.totals import (
    DIMENSIONS,
    MINUTES_KEPT_SECONDS,
    WIDTH,
    Dimension,
    Span,
    Sums,
    Total,
)

_PLACE = ("span", *DIMENSIONS)
_SUMS = [f"sum{column}" for column in range(WIDTH)]

_TOTALS = (
    f"CREATE TABLE totals ({', '.join([*_PLACE, *_SUMS])}, PRIMARY KEY ({', '.join(_PLACE)})) WITHOUT ROWID"
)
_TASK_TOTALS = "CREATE TABLE task_totals (span, start, place, amounts, PRIMARY KEY (span, start, place))"

# `listing` is narrow, so that any filter can scan a million rows. `marks` holds what follows a reply.
_SCHEMA = f"""
CREATE TABLE episodes (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, body TEXT NOT NULL);
CREATE TABLE listing (
    seq INTEGER PRIMARY KEY, time REAL, model TEXT, strategy TEXT, key TEXT,
    rated INTEGER DEFAULT 0, audited INTEGER DEFAULT 0,
    task TEXT DEFAULT '', requested TEXT DEFAULT '', failed INTEGER DEFAULT 0
);
CREATE TABLE marks (id TEXT PRIMARY KEY, time REAL, audit TEXT, feedback TEXT, taught TEXT, due INTEGER);
CREATE INDEX marks_due ON marks (due) WHERE due = 1;
CREATE INDEX marks_time ON marks (time);
CREATE TABLE bounds (episodes INTEGER, trimmed REAL);
INSERT INTO bounds VALUES (0, 0);
{_TOTALS};
{_TASK_TOTALS};
CREATE TABLE states (name TEXT, field TEXT, amount REAL, PRIMARY KEY (name, field)) WITHOUT ROWID;
CREATE TABLE counters (name TEXT PRIMARY KEY, amount REAL, expires REAL);
CREATE TABLE shared (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE blobs (name TEXT PRIMARY KEY, expires REAL, data BLOB);
PRAGMA user_version = {OUTCOME_FORMAT}
"""


def _items(count: int, of: str = "value") -> str:
    return ", ".join(f"json_extract({of}, '$[{index}]')" for index in range(count))


_ADD_TOTALS = f"""
INSERT INTO totals SELECT {_items(len(_PLACE), "key")}, {_items(WIDTH)} FROM json_each(?) WHERE true
ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _SUMS)}
"""
_READ_TASK_TOTALS = f"""
SELECT json_group_array(
    (SELECT amounts FROM task_totals WHERE (span, start, place) = ({_items(3)}))
) FROM json_each(?)
"""
_ADD_STATES = """
INSERT INTO states SELECT state.key, field.key, field.value
FROM json_each(?) AS state, json_each(state.value) AS field WHERE true
ON CONFLICT DO UPDATE SET amount = amount + excluded.amount
"""
_ADD_COUNTERS = f"""
INSERT INTO counters SELECT key, {_items(2)} FROM json_each(?) WHERE true
ON CONFLICT DO UPDATE SET amount = amount + excluded.amount, expires = excluded.expires
"""
_LISTED = "time, model, strategy, key, task, requested, failed"
_IDS = "(SELECT value FROM json_each(?))"
_DUE = "SELECT id, body, audit, feedback, taught FROM marks LEFT JOIN episodes USING (id) WHERE due = 1"


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: deque[sqlite3.Connection] = deque()
        path.touch(0o600)
        with self._writing() as db:
            found = db.execute("PRAGMA user_version").fetchone()[0]
            if found > OUTCOME_FORMAT:
                raise newer_format(found, str(path))
            for statement in () if found else _SCHEMA.split(";"):
                db.execute(statement)
            if 0 < found < OUTCOME_FORMAT:
                upgrade(db, found, _TOTALS, _TASK_TOTALS)

    def append(self, batch: Batch) -> None:
        bodies = encode([(e.record.id, encode(e)) for e in batch.episodes])
        rows = encode(
            [
                (e.record.id, e.time, e.record.model, e.strategy, e.key, e.task, e.requested, e.failed)
                for e in batch.episodes
            ]
        )
        with self._writing() as db:
            if not _is_new(db, batch.writer, batch.number):
                return
            added = db.execute(
                f"INSERT OR IGNORE INTO episodes (id, body) SELECT {_items(2)} FROM json_each(?)", [bodies]
            ).rowcount
            db.execute(
                f"""WITH new (id, {_LISTED}) AS (SELECT {_items(8)} FROM json_each(?))
                INSERT OR IGNORE INTO listing (seq, {_LISTED})
                SELECT seq, {_LISTED} FROM new CROSS JOIN episodes USING (id)""",
                [rows],
            )
            db.execute("UPDATE bounds SET episodes = episodes + ?", [added])
            for audit in batch.audits:
                _mark(db, audit.id, time.time(), "audit", encode(audit))
            _touch(db, [*(e.record.id for e in batch.episodes), *(audit.id for audit in batch.audits)])
            _add(db, batch.sums)

    def rate(self, feedback: Feedback) -> bool:
        with self._writing(durable=True) as db:
            logged = db.execute("SELECT 1 FROM episodes WHERE id = ?", [feedback.id]).fetchone()
            if not logged and feedback.time <= db.execute("SELECT trimmed FROM bounds").fetchone()[0]:
                return False
            _mark(db, feedback.id, feedback.time, "feedback", encode(feedback))
            _touch(db, [feedback.id])
            return True

    def learn(self, update_for: RewardFunction) -> int:
        # This can take seconds, so it holds no lock, and counts only for entries that stay the same.
        due = self._rows(f"{_DUE} LIMIT ?", UPDATES)
        if not due:
            return 0
        updates = {row: update_for(decode_entry(*row[:4])) for row in due}
        with self._writing() as db:
            still = db.execute(f"{_DUE} AND id IN {_IDS}", [encode([row[0] for row in due])]).fetchall()
            same = [row for row in still if row in updates]
            encoded, change = relearn([(updates[row], row[4]) for row in same])
            db.execute(
                "UPDATE marks SET due = 0, taught = new.value FROM json_each(?) AS new "
                "WHERE marks.id = new.key",
                [encode({row[0]: update for row, update in zip(same, encoded, strict=True)})],
            )
            _add(db, change)
        return len(due)

    def trim(self, before: float, keep: int) -> int:
        with self._writing() as db:
            excess = db.execute("SELECT episodes FROM bounds").fetchone()[0] - keep
            oldest = db.execute(
                "SELECT seq, id, listing.time FROM listing CROSS JOIN episodes USING (seq) "
                "LEFT JOIN marks USING (id) WHERE due IS NOT 1 ORDER BY seq LIMIT ?",
                [TRIMMED],
            )
            dropped: list[tuple[int, str, float]] = []
            with closing(oldest):
                for row in oldest:
                    if len(dropped) >= excess and row[2] >= before:
                        break
                    dropped.append(row)
            if dropped:
                places, ids, times = zip(*dropped, strict=True)
                db.execute(f"DELETE FROM episodes WHERE seq IN {_IDS}", [encode(places)])
                db.execute(f"DELETE FROM listing WHERE seq IN {_IDS}", [encode(places)])
                db.execute(f"DELETE FROM marks WHERE id IN {_IDS}", [encode(ids)])
                db.execute(
                    "UPDATE bounds SET episodes = episodes - ?, trimmed = max(trimmed, ?)",
                    [len(dropped), max(times)],
                )
            db.execute(
                "DELETE FROM marks WHERE time < ? AND due = 0 "
                "AND NOT EXISTS (SELECT 1 FROM episodes WHERE episodes.id = marks.id)",
                [before],
            )
            now = time.time()
            db.execute("DELETE FROM totals WHERE span = 'minute' AND start < ?", [now - MINUTES_KEPT_SECONDS])
            for span, kept in KEPT_SECONDS.items():
                db.execute("DELETE FROM task_totals WHERE span = ? AND start < ?", [span, now - kept])
            db.execute("DELETE FROM blobs WHERE expires <= ?", [now])
            db.execute("DELETE FROM counters WHERE expires <= ?", [now])
            return len(dropped)

    def entry(self, id: str) -> Entry | None:
        rows = self._rows(
            "SELECT id, body, audit, feedback FROM episodes LEFT JOIN marks USING (id) WHERE id = ?", id
        )
        return decode_entry(*rows[0]) if rows else None

    def recent(self, where: Filter = ANY, before: int | None = None, limit: int = 50) -> Page:
        wanted = {f"{name} = ?": value for name, value in msgspec.structs.asdict(where).items()}
        tests = {test: value for test, value in (wanted | {"seq < ?": before}).items() if value is not None}
        rows = self._rows(
            f"""SELECT seq, id, body, audit, feedback FROM episodes LEFT JOIN marks USING (id) WHERE seq IN
            (SELECT seq FROM listing WHERE {" AND ".join(tests) or "true"} ORDER BY seq DESC LIMIT ?)
            ORDER BY seq DESC""",
            *tests.values(),
            limit + 1,
        )
        following = rows[limit - 1][0] if len(rows) > limit else None
        return Page([decode_entry(*row[1:]) for row in rows[:limit]], following)

    def totals(self, span: Span, since: float = 0, by: Sequence[Dimension] = DIMENSIONS) -> list[Total]:
        by = [name for name in DIMENSIONS if name in by]
        rows = self._rows(
            f"SELECT {', '.join([*by, *(f'sum({name})' for name in _SUMS)])} FROM totals "
            f"WHERE span = ? AND start >= ? GROUP BY {', '.join(['span', *by])}",
            span,
            since,
        )
        return [Total.of(by, row[: len(by)], row[len(by) :]) for row in rows]

    def task_totals(self, span: TaskSpan, since: float = 0, until: float = math.inf) -> list[TaskTotal]:
        query = "SELECT start, place, amounts FROM task_totals WHERE span = ? AND start >= ? AND start < ?"
        return [TaskTotal.decode(*row) for row in self._rows(query, span, since, until)]

    def counts(self) -> Counts:
        return Counts(
            *self._rows("SELECT episodes, (SELECT count(*) FROM marks WHERE due = 1) FROM bounds")[0]
        )

    def state(self, name: str) -> dict[str, float]:
        # One row, for the GIL's sake; `quote` keeps every digit, which SQLite's JSON does not.
        query = "SELECT json_group_object(field, quote(amount)) FROM states WHERE name = ?"
        fields = msgspec.json.decode(self._rows(query, name)[0][0], type=dict[str, str])
        return {field: float(amount) for field, amount in fields.items()}

    def forget(self, name: str, fields: Sequence[str]) -> None:
        with self._writing() as db:
            db.execute(f"DELETE FROM states WHERE name = ? AND field IN {_IDS}", [name, encode(fields)])

    def count(self, increments: Increments, writer: str = "", number: int = 0) -> dict[str, float]:
        now = time.time()
        if increments:
            with self._writing() as db:
                db.execute("DELETE FROM counters WHERE expires <= ?", [now])
                if not writer or _is_new(db, writer, number):
                    db.execute(_ADD_COUNTERS, [encode(dict(increments))])
        return dict(self._rows("SELECT name, amount FROM counters WHERE expires > ?", now))

    def values(self) -> dict[str, str]:
        return dict(self._rows("SELECT name, value FROM shared"))

    def set_value(self, name: str, value: str) -> None:
        with self._writing(durable=True) as db:
            db.execute("REPLACE INTO shared VALUES (?, ?)", [name, value])

    def swap_value(self, name: str, old: str | None, new: str) -> bool:
        with self._writing(durable=True) as db:
            if db.execute("SELECT (SELECT value FROM shared WHERE name = ?)", [name]).fetchone()[0] != old:
                return False
            db.execute("REPLACE INTO shared VALUES (?, ?)", [name, new])
            return True

    def put(self, name: str, data: bytes, seconds: float | None = None) -> None:
        with self._writing(durable=True) as db:
            _put(db, name, data, seconds)

    def get(self, name: str) -> bytes | None:
        with self._connection() as db:
            return _get(db, name)

    def swap(self, name: str, old: bytes | None, new: bytes, seconds: float | None = None) -> bool:
        with self._writing(durable=True) as db:
            if _get(db, name) != old:
                return False
            _put(db, name, new, seconds)
            return True

    def caveat(self) -> None:
        return None

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _rows(self, query: str, *parameters: object) -> list[Any]:
        with self._connection() as db:
            return db.execute(query, parameters).fetchall()

    @contextmanager
    def _writing(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """Any commit survives the process; a durable one survives a power cut too, as do all before it."""
        with self._connection() as db, db:
            db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            db = self._take()
            try:
                yield db
            finally:
                self._idle.append(db)
        except sqlite3.DatabaseError as error:
            raise StoreError(f"The outcome log {self._path} cannot be used: {error}.") from error

    def _take(self) -> sqlite3.Connection:
        try:
            return self._idle.pop()
        except IndexError:
            db = sqlite3.connect(self._path, TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                return db
            except sqlite3.OperationalError:
                # Workers that create the file together collide here, where SQLite's own wait does not apply.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def _mark(db: sqlite3.Connection, id: str, began: float, column: str, value: str) -> None:
    db.execute(
        f"INSERT INTO marks (id, time, {column}) VALUES (?, ?, ?) "
        f"ON CONFLICT DO UPDATE SET {column} = excluded.{column}",
        [id, began, value],
    )


def _touch(db: sqlite3.Connection, ids: Sequence[str]) -> None:
    """Have whichever of these requests are marked learned again, and listed as rated or audited."""
    if db.execute(f"UPDATE marks SET due = 1 WHERE id IN {_IDS}", [encode(ids)]).rowcount:
        db.execute(
            f"""UPDATE listing SET rated = feedback NOTNULL, audited = audit NOTNULL
            FROM marks JOIN episodes USING (id) WHERE marks.id IN {_IDS} AND listing.seq = episodes.seq""",
            [encode(ids)],
        )


def _add(db: sqlite3.Connection, sums: Sums) -> None:
    db.execute(_ADD_TOTALS, [encode(sums.totals)])
    db.execute(_ADD_STATES, [encode(sums.states)])
    if rows := sums.task_rows():
        found = db.execute(_READ_TASK_TOTALS, [encode([row[:3] for row in rows])]).fetchone()[0]
        added = [
            (*row[:3], encode(add_amounts(msgspec.json.decode(old or "{}"), row[3])))
            for row, old in zip(rows, msgspec.json.decode(found), strict=True)
        ]
        db.execute(f"REPLACE INTO task_totals SELECT {_items(4)} FROM json_each(?)", [encode(added)])


def _is_new(db: sqlite3.Connection, writer: str, number: int) -> bool:
    """Whether a writer has not sent this number before. From now on it has."""
    if int(_get(db, f"writer:{writer}") or 0) >= number:
        return False
    _put(db, f"writer:{writer}", b"%d" % number, WRITER_SECONDS)
    return True


def _put(db: sqlite3.Connection, name: str, data: bytes, seconds: float | None) -> None:
    expires = None if seconds is None else time.time() + seconds
    db.execute("REPLACE INTO blobs VALUES (?, ?, ?)", [name, expires, data])


def _get(db: sqlite3.Connection, name: str) -> bytes | None:
    query = "SELECT (SELECT data FROM blobs WHERE name = ? AND (expires ISNULL OR expires > ?))"
    data: bytes | None = db.execute(query, [name, time.time()]).fetchone()[0]
    return data
