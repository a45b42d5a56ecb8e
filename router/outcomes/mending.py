"""Gives a request that was logged before format 3 what format 3 would have logged, as far as can be told."""

from thinkrate.router.outcomes.entries import CallCost, Logged


def mend(episode: Logged) -> None:
    if episode.match and episode.comparable and episode.requested == "auto":
        episode.reference_votes = episode.match
    if not (tiers := episode.record.tiers) or episode.unit is None:
        return
    named, reference, samples = {tier.name: tier for tier in tiers}, tiers[-1], episode.record.samples
    for sample in samples:
        prompt = sample.prompt_tokens or (episode.prompt_tokens if sample.tokens else 0)
        tier = named.get(sample.tier or "", reference)
        episode.costs.append(CallCost(tier.cost(prompt, sample.tokens), prompt))
    episode.prompt_guess = reference.cost(episode.prompt_tokens, 0)
    own = [
        place for place, s in enumerate(samples) if s.tier == reference.name and s.end in ("finished", "cut")
    ]
    if episode.reference_cost is None or episode.requested != "auto" or not own:
        return
    first = episode.costs[own[0]]
    if len(own) == 1:  # Format 2 then logged the whole request's cost as the reference's.
        episode.reference_cost = first.cost
    episode.reference_prompt_cost = reference.cost(first.prompt_tokens, 0)
