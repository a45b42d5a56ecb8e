"""One task's evidence on its cheap tiers or early stops, and the record of each gain and loss of trust."""

from collections.abc import Sequence

from msgspec import Struct

from thinkrate.policies.cascade.arms import Choice
from thinkrate.policies.cascade.events import Change, Event
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.health import TierAttempt
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.news import (
    Audited,
    Concluded,
    Graded,
    News,
    Pinned,
    Relearned,
    Reset,
    Visited,
    VoteFinished,
)
from thinkrate.policies.cascade.standing import Options
from thinkrate.policies.guard.controls import Controls
from thinkrate.policies.guard.losses import MARGINS
from thinkrate.policies.guard.slices import ABSENT
from thinkrate.policies.guard.votes import VoteWatch
from thinkrate.policies.guard.watch import EVERY_KIND

MAX_LINEUPS = 6
"""Replicas may have different tiers, and requests different checks. Past this, the longest unused goes."""
MAX_EVENTS, MAX_TEMPLATES = 200, 256
EARLY_STOPS = "early stops"
"""What a vote's events have in place of a tier."""


class Trust(Struct, omit_defaults=True):
    evidence: dict[str, TierEvidence] = {}
    """By the key of its line-up, the latest used last."""
    events: list[Event] = []
    told: int = 0
    """How many events there have been, of which the list has the latest."""

    templates: list[str] = []
    """In a named task, the fingerprints of those that its rows have, the latest last."""
    ruled_tier: str | None = None
    """The one to which the config file pinned the task at its last request. Reports have no such file."""
    votes: dict[int, VoteWatch] = {}
    """With one model, by the size of the vote that it matches."""

    @property
    def latest(self) -> TierEvidence | None:
        return next(reversed(self.evidence.values()), None)

    @property
    def full_votes(self) -> list[int]:
        """The sizes of vote that may not stop early."""
        return [size for size, own in self.votes.items() if own.withdrawn]

    def apply(self, news: News) -> None:
        if isinstance(news, Visited):
            self._visit(news)
        elif isinstance(news, Audited):
            self._audit(news)
        elif isinstance(news, VoteFinished):
            self._count_vote(news)
        elif isinstance(news, Reset):
            self._reset(news)
        elif isinstance(news, Pinned):
            self._pin(news)
        elif (evidence := self.evidence.get(news.key)) is None:
            return
        elif isinstance(news, Concluded):
            self._conclude(evidence, news)
        elif isinstance(news, Relearned):
            evidence.relearn(news.replies)
            evidence.student_aside = news.aside
        else:
            self._grade(evidence, news)

    def remember(self, template: str) -> None:
        if template and template not in self.templates:
            self.templates = [*self.templates, template][-MAX_TEMPLATES:]

    def _of(self, lineup: Lineup) -> TierEvidence:
        evidence = self.evidence.pop(lineup.key) if lineup.key in self.evidence else TierEvidence(lineup)
        self.evidence[lineup.key] = evidence
        if len(self.evidence) > MAX_LINEUPS:
            del self.evidence[next(iter(self.evidence))]
        return evidence

    def _visit(self, news: Visited) -> None:
        evidence = self._of(news.lineup)
        evidence.count(news.kind, news.depth)
        evidence.effort, self.ruled_tier = news.effort, news.ruled_tier
        if news.judge != evidence.controls.judge:
            evidence.controls, evidence.ages = Controls(news.judge), {}
            evidence.unsettle()
        evidence.answered += news.straight
        if news.straight and evidence.answered == ABSENT:
            evidence.unsettle()
        if news.attempts:
            self._attempt(evidence, news.time, news.kind, news.attempts)

    def _audit(self, news: Audited) -> None:
        evidence = self._of(news.lineup)
        if list(evidence.lineup.tiers) != list(news.lineup.tiers):
            evidence.lineup = news.lineup
            evidence.unsettle()
        self._attempt(evidence, news.time, news.kind, news.attempts)
        if news.control is not None:
            passed = evidence.controls.passed
            evidence.controls.add(caught=news.control)
            if evidence.controls.passed != passed:
                evidence.unsettle()
        if news.row is None:
            return
        self.remember(news.template)
        evidence.listed = news.listed or evidence.listed
        evidence.spend(news.cost, news.reference_cost)
        evidence.add(news.row)
        if (watched := news.watched) is None or watched.withdrawals != evidence.withdrawals:
            return
        if (kind := evidence.watch.add(news.kind, watched.usual, changed=watched.changed)) is not None:
            evidence.withdraw(kind)
            cause = "Audits show far more changed answers than when it earned trust."
            self._tell(news.time, "withdrawn", watched.tiers, cause, kind)

    def _attempt(
        self, evidence: TierEvidence, time: float, kind: str, attempts: Sequence[TierAttempt]
    ) -> None:
        for attempt in attempts:
            if not evidence.health.add(kind, attempt, evidence.requests):
                continue
            tiers = [evidence.lineup.tiers[attempt.tier].name]
            if attempt.fault is None:
                evidence.ages.pop(kind, None)
                self._tell(time, "recovered", tiers, "It replies again.", kind)
            else:
                self._tell(time, "failing", tiers, f"It is left out, because {attempt.fault}.", kind)

    def _conclude(self, evidence: TierEvidence, news: Concluded) -> None:
        last, effort = evidence.reviews.get(news.origin), evidence.effort
        overtaken = last is not None and news.reviewed.changes < last.changes  # By another replica's.
        if overtaken or news.withdrawals != evidence.withdrawals:
            return
        before = news.before if last is None else last.standing
        choice, options = (
            None if before is None else before.options[effort].choice,
            news.reviewed.standing.options[effort],
        )
        if options.choice is not None and not evidence.reviews:  # What a recording earned is news here too.
            choice = None
        evidence.keep(news.origin, news.reviewed)
        self._tell_change(evidence.lineup, news.time, choice, options)

    def _tell_change(self, lineup: Lineup, time: float, before: Choice | None, options: Options) -> None:
        after = options.choice
        had, has = (frozenset() if each is None else each.kinds for each in (before, after))
        was, now = ([] if each is None else lineup.names(each.arm.slots) for each in (before, after))
        if after is None and before is not None:
            why = options.obstacle or "it no longer saves enough for what it may lose"
            self._tell(time, "withdrawn", was, f"On the latest audits, {why}.")
        elif after is not None and (before is None or not set(now) <= set(was)):
            changed = f"{after.changed.value:.1%} of answers differ from the reference's"
            self._tell(
                time, "trusted", now, f"The route costs {after.cost.value:.0%} as much, and {changed}."
            )
        else:
            for kind in sorted(had - has):
                self._tell(time, "withdrawn", was, "On the latest audits, a loss is not ruled out.", kind)
            for kind in sorted(has - had):
                self._tell(time, "trusted", now, "Audits of this kind of input rule out a loss.", kind)

    def _grade(self, evidence: TierEvidence, news: Graded) -> None:
        served, feedback = news.served, evidence.feedback
        grades = [news.grades.get(slot) for slot in range(len(evidence.lineup.slots))]
        evidence.grade(news.request, grades, rated=news.reward is not None)
        if news.reward is None:
            return
        if not served.tiers:
            feedback.of_reference(news.reward, rare=served.rare)
        elif served.withdrawals == evidence.withdrawals:
            margin = MARGINS[evidence.effort]
            if cause := feedback.of_route(news.reward, margin, rare=served.rare, flag=served.flag):
                evidence.withdraw(EVERY_KIND)
                self._tell(news.time, "withdrawn", list(served.tiers), cause)

    def _count_vote(self, news: VoteFinished) -> None:
        own = self.votes.setdefault(news.size, VoteWatch())
        was_withdrawn, vote = own.withdrawn, f"vote of {news.size}"
        own.add(news.loss, MARGINS[news.effort])
        if own.withdrawn and not was_withdrawn:
            cause = f"Audits show a loss against the whole {vote}, which each request now gets."
            self._tell(news.time, "withdrawn", [EARLY_STOPS], cause)
        elif was_withdrawn and not own.withdrawn:
            self._tell(news.time, "trusted", [EARLY_STOPS], f"A loss against the whole {vote} is ruled out.")

    def _reset(self, news: Reset) -> None:
        self.votes = {}
        for evidence in self.evidence.values():
            evidence.reset()
        self._tell(news.time, "reset", [], "The operator asked for the task to start afresh.")

    def _pin(self, news: Pinned) -> None:
        self._tell(news.time, "unpinned" if news.lifted else "pinned", [news.tier], "An admin asked for it.")

    def _tell(self, time: float, change: Change, tiers: list[str], cause: str, kind: str = "") -> None:
        self.events.append(Event(time, change, tiers, cause, kind))
        self.told += 1
        del self.events[:-MAX_EVENTS]
