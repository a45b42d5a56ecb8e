"""An operator's verdict on a changed answer: which of the two replies is right.

It is not feedback. These answers were picked for having changed, so they would bias any mean reward.
"""

import time
from collections.abc import Sequence
from typing import Literal, get_args

from thinkrate.policies.cascade.news import Graded
from thinkrate.policies.observation import request_hash
from thinkrate.router.outcomes.entries import Entry, TierReply
from thinkrate.router.outcomes.store import Store

AuditVerdict = Literal["cheap", "reference", "both", "neither"]

VERDICTS: tuple[AuditVerdict, ...] = get_args(AuditVerdict)
KEPT_SECONDS = 90 * 86400


def shown_reply(replies: Sequence[TierReply]) -> TierReply | None:
    """The cheap reply whose text an audit kept beside the reference's."""
    return next((reply for reply in replies[:-1] if reply.text is not None), None)


def graded(entry: Entry, verdict: AuditVerdict) -> Graded | None:
    """What its task is to learn. None unless the entry has a changed answer to show."""
    replies = entry.audit.replies if entry.audit else []
    if entry.episode is None or entry.episode.served is None or (cheap := shown_reply(replies)) is None:
        return None
    grades = {
        cheap.slot: float(verdict in ("cheap", "both")),
        replies[-1].slot: float(verdict in ("reference", "both")),
    }
    request = request_hash(entry.id)
    return Graded(time=time.time(), request=request, reward=None, grades=grades, served=entry.episode.served)


def read(store: Store, id: str) -> AuditVerdict | None:
    data = store.get(_name(id))
    return next((verdict for verdict in VERDICTS if verdict.encode() == data), None)


def write(store: Store, id: str, verdict: AuditVerdict) -> None:
    store.put(_name(id), verdict.encode(), KEPT_SECONDS)


def _name(id: str) -> str:
    return f"verdict:{id}"
