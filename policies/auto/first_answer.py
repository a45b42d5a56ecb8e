"""What `auto` runs under a ceiling too low for a vote: first-finish of two, with a check on short answers."""

from msgspec import Struct

from thinkrate.policies.auto.outcome import Depth, counted_difficulty, outcome_of
from thinkrate.policies.episode import WAIT, Episode, Flow
from thinkrate.policies.strategies.race import Race

CHEAP_START = 0.25
"""Typical samples that a billed prompt may cost, for a spare sample to be worth starting."""
MOST = 3


class FirstAnswer(Struct, frozen=True):
    """On some models the short samples are the careless ones, and first-finish returns just those.

    So an answer that came unusually soon must be confirmed, which by its nature takes little time.
    """

    depth: Depth
    difficulty: float

    def run(self, episode: Episode) -> Flow:
        context, depth = episode.context, Depth(min(MOST, self.depth.samples), self.depth.affordable)
        cheap = context.cancel_saves and context.start_cost <= CHEAP_START * (context.typical or 0)
        width = min(2, depth.most()) if cheap else 1
        episode.note(f"Starting {width}, for the first answer.")
        for _ in range(width - episode.started):
            episode.start()
        while episode.tally.leader is None and (episode.running or depth.left(episode)):
            if not episode.running:
                episode.start()
            yield WAIT
        first, stats = episode.tally.leader, context.stats
        reason = "no sample gave an answer" if first is None else "the first answer"
        doubtful = first and (
            first.group == episode.tally.abstention or (stats and stats.is_short(first.tokens))
        )
        if doubtful and episode.running:
            episode.note("That answer is unusually short, or an abstention, so a second must confirm it.")
            reason = (yield from Race(lead=2, samples=depth.samples, spare=0).run(episode)).reason
        difficulty = counted_difficulty(episode.settled, self.difficulty)
        return outcome_of(episode, episode.refused or reason, None, difficulty)
