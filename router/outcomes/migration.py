"""Brings a SQLite log of format 1 up to format 2. Redis needs no such step, as its rows have no schema."""

import sqlite3

from thinkrate.router.outcomes.entries import OUTCOME_FORMAT


def upgrade_from_1(db: sqlite3.Connection, create_totals: str) -> None:
    """Run it inside the transaction that read the format, so that it happens once and whole."""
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
    db.execute(f"PRAGMA user_version = {OUTCOME_FORMAT}")
