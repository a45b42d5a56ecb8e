"""Tells which conversation a request belongs to, and how far into it. Only hashes are kept."""

from hashlib import blake2b

from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.query import Query

OPENING_CHARS = 4000
MAX_SESSIONS = 50_000


def conversation_of(query: Query) -> int:
    """A hash of its session, or else of the turns before its first reply. Every replica gives the same."""
    parts = [query.caller.name, query.options.session or ""]
    for role, text in () if query.options.session else query.turns:
        if role in ("assistant", "tool"):
            break
        parts += (str(len(text)), text[:OPENING_CHARS], text[-OPENING_CHARS:])
    digest = blake2b("\0".join(parts).encode(errors="replace"), digest_size=6)
    return int.from_bytes(digest.digest())


def affinity_of(query: Query, fleet: Fleet) -> int | None:
    """What keeps a conversation on the engine that has its cache. A request with tools may be opening one."""
    if len(fleet.engines) < 2:
        return None
    talks = (
        query.options.session or query.request.tools or any(role == "assistant" for role, _ in query.turns)
    )
    return conversation_of(query) if talks else None


class Depths:
    """Counts each session's requests, since one that is named need not repeat its earlier turns."""

    def __init__(self) -> None:
        self._sessions: dict[int, int] = {}

    def of(self, query: Query) -> int:
        """The steps before this one. A prompt's worked examples count too, but alike for all its requests."""
        depth = sum(role == "assistant" for role, _ in query.turns)
        if query.options.session is None:
            return depth
        session = conversation_of(query)
        seen = self._sessions.pop(session, 0)
        self._sessions[session] = seen + 1
        if len(self._sessions) > MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        return max(depth, seen)
