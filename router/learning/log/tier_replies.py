"""What the log keeps of a cascade's audit: how each tier's reply stands beside the reference's."""

from thinkrate.estimators.answers import Shape, labels_of
from thinkrate.estimators.answers.agreement import Agreement
from thinkrate.estimators.answers.fields import compared_fields
from thinkrate.estimators.answers.json_values import parsed
from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.estimators.tiers.rows import BAD, FAILED
from thinkrate.router.audits.judge import text_of
from thinkrate.router.audits.plans import changed_in
from thinkrate.router.learning.log.keys import Key
from thinkrate.router.outcomes.entries import Audit, TierReply
from thinkrate.router.run import Run

LONGEST_TEXT, LONGEST_NAME = 8000, 200
MAX_FIELDS = 16
MAX_KNOWN = 20_000


class TierReplies:
    """With no `text`, labels and fields are logged as keyed hashes."""

    def __init__(self, *, text: bool) -> None:
        self._text = text
        self.known: dict[str, str] = {}
        """By their hashes, the names that a request's schema or tools listed. They are never stored."""

    def fill(self, audit: Audit, run: Run, key: Key, routed: int | None) -> None:
        """`routed` is the slot whose reply the route returned, or in shadow mode would have."""
        if (row := run.audit_row) is None or routed is None or audit.changed is None:
            return
        route, shape = (run.plan.routed or run.plan).route, run.query.shape
        assert route is not None
        last = len(row.calls) - 1
        changes = {slot: changed_in(row, slot) for slot in range(last) if row.pattern[slot] != FAILED}
        # One pair is kept to be rated: the route's reply if it changed, or else the dearest valid one.
        rateable = [slot for slot in (*changes, routed) if changes.get(slot) and row.pattern[slot] != BAD]
        shown = (rateable[-1], last) if self._text and rateable else ()
        for slot, changed in (changes | {last: False}).items():
            reply = run.audit_replies[slot]
            labels = labels_of(reply.answer, shape) if row.calls[slot].labels else ()
            fields = _differing(reply.answer, run.audit_replies[last].answer) if changed else []
            listed = _listed_fields(shape) if fields else set()
            own = TierReply(
                slot=slot,
                tier=route.lineup.names([slot])[0],
                routed=slot == routed,
                changed=changed,
                labels=[self._name(key, label, listed=label in shape.labels) for label in labels],
                fields=[self._name(key, field, listed=field in listed) for field in fields],
                text=text_of(reply).strip()[:LONGEST_TEXT] if slot in shown else None,
            )
            audit.replies.append(own)
        # The other side of a cheap reply is the reference, and that of the reference's is every cheap tier.
        others = changes.values() if routed == last else [changes.get(routed)]
        known = [not changed for changed in others if changed is not None]
        audit.agreement = sum(known) / len(known) if known else None

    def _name(self, key: Key, name: str, *, listed: bool) -> str:
        encoded = name.encode(errors="replace")  # JSON can spell half a surrogate pair, which no store takes.
        shown = encoded.decode()[:LONGEST_NAME]
        if self._text:
            return shown
        hashed = HASHED + key.sign(b"class", encoded, 6).hex()
        if listed:
            self.known.pop(hashed, None)
            self.known[hashed] = shown
            if len(self.known) > MAX_KNOWN:
                del self.known[next(iter(self.known))]
        return hashed


def _differing(answer: str | None, reference: str | None) -> list[str]:
    """The fields in which two structured answers differ."""
    values = [parsed(answer or ""), parsed(reference or "")]
    if not all(isinstance(value, dict | list) for value in values):
        return []
    agreement = Agreement(values)
    groups = agreement.groups(0) | agreement.groups(1)
    return [name for name, (ours, theirs) in groups.items() if ours != theirs][:MAX_FIELDS]


def _listed_fields(shape: Shape) -> set[str]:
    """As `Agreement` may name them: a list by its own path, and an argument with or without its tool."""
    schemas = [("", shape.schema), *shape.tools.items()]
    names = set(shape.tools)
    for tool, schema in schemas:
        for path, _ in compared_fields(schema, shape.vote_on):
            steps = path.split(".")
            starts = {".".join(steps[:end]) for end in range(1, len(steps) + 1)}
            names |= starts | {f"{tool}.{start}" for start in starts}
    return names
