"""A scorer that passes a reply if its SQL runs, read-only and in time, on an SQLite database.

    python examples/sql_check.py DATABASE [--port 8001] [--seconds 2]

It needs only Python. It runs what a model wrote, so give it a copy of the data.
"""

import argparse
import json
import re
import sqlite3
import time
from contextlib import closing
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FENCED = re.compile(r"```(?:sql|sqlite)?[ \t]*\r?\n(.*?)```", re.DOTALL | re.IGNORECASE)
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
LONGEST_VALUE = 2**20
STEPS_BETWEEN_CLOCKS = 100


def passes(database: Path, seconds: float, reply: str) -> bool:
    """Its queries are its fenced blocks, or else all of it."""
    deadline = time.monotonic() + seconds
    with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", seconds, uri=True)) as connection:
        # `mode=ro` alone would still let ATTACH and VACUUM INTO write other files.
        connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
        )
        connection.set_progress_handler(lambda: time.monotonic() > deadline, STEPS_BETWEEN_CLOCKS)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LONGEST_VALUE)
        return all(runs(connection, query) for query in FENCED.findall(reply) or [reply])


def runs(connection: sqlite3.Connection, query: str) -> bool:
    try:
        rows = connection.execute(query)
        for _ in rows:  # An error may come only at a later row.
            pass
    except (sqlite3.Error, ValueError):
        return False
    return rows.description is not None  # A comment alone runs too, but has no columns.


class Handler(BaseHTTPRequestHandler):
    def __init__(self, database: Path, seconds: float, *arguments) -> None:
        self.score = partial(passes, database, seconds)
        super().__init__(*arguments)

    def do_POST(self) -> None:
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            scores = [float(self.score(candidate["text"])) for candidate in body["candidates"]]
        except (KeyError, TypeError, ValueError):
            self.send_error(HTTPStatus.BAD_REQUEST, "Send JSON with `candidates`, each with a `text`.")
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"scores": scores}).encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--seconds", type=float, default=2, help="for the queries of one reply")
    options = parser.parse_args()
    if not (options.database.is_file() and passes(options.database, 10, "SELECT * FROM sqlite_master")):
        parser.error(f"{options.database} is not an SQLite database")
    with Server(("127.0.0.1", options.port), partial(Handler, options.database, options.seconds)) as server:
        print(f"Checking queries at http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
