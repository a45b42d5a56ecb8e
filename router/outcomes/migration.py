"""Brings a SQLite log's tables up to date. Redis needs no such step, as its rows have no schema."""

import sqlite3

from thinkrate.router.outcomes.entries import OUTCOME_FORMAT
from thinkrate.router.outcomes.store import BACKFILL


def upgrade(db: sqlite3.Connection, found: int, create_totals: str, create_task_totals: str) -> None:
    """Run it inside the transaction that read the format, so that it happens once and whole."""
    if found == 1:
        for column in ("task TEXT DEFAULT ''", "requested TEXT DEFAULT ''", "failed INTEGER DEFAULT 0"):
            db.execute(f"ALTER TABLE listing ADD COLUMN {column}")
    db.execute("ALTER TABLE totals RENAME TO old_totals")
    db.execute(create_totals)
    old, new = (
        [row[1] for row in db.execute(f"PRAGMA table_info({table})")] for table in ("old_totals", "totals")
    )
    values = (name if name in old else "0" if name.startswith("sum") else "''" for name in new)
    db.execute(f"INSERT INTO totals SELECT {', '.join(values)} FROM old_totals")
    db.execute("DROP TABLE old_totals")
    db.execute(create_task_totals)
    db.execute("INSERT INTO states SELECT ?, 'before', coalesce(max(seq), 0) + 1 FROM episodes", [BACKFILL])
    db.execute(f"PRAGMA user_version = {OUTCOME_FORMAT}")
