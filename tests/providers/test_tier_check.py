"""`thinkrate check` tries each tier of a cascade as it will be used."""

import json

import pytest

from tests.providers import fakes
from tests.providers.claude import Claude, OlderClaude
from thinkrate.estimators.records import Tier
from thinkrate.router.core import open_router
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.operations.tier_check import TierCheck
from thinkrate.services.cli.check import check


def once(results, tools):
    return (tools[0], {}) if tools and not results else '{"even": true}'


async def findings(fake, **own):
    tiers = (Tier("other", "other"), Tier("tier", fake.model, **own))
    async with open_router(EngineSettings(upstream=[fake.upstream])) as router:
        found = TierCheck(router, tiers, tiers[-1]).findings()
        return {topic: (verdict, detail) async for topic, verdict, detail in found}


@pytest.mark.parametrize("kind", [Claude, OlderClaude, fakes.OpenAIResponses, fakes.Gemini, fakes.Vllm])
async def test_a_sound_tier_passes_every_trial_but_for_what_it_lacks(start, kind):
    found = await findings(start(kind(script=once)))
    assert [verdict for verdict, _ in found.values()] == ["yes"] * 5 + ["no"], found
    assert ("`temperature`" in found["Client's settings"][1]) == (kind not in (fakes.Gemini, fakes.Vllm))


async def test_a_tiers_own_fields_are_sent_and_those_that_it_drops_are_not(start):
    found = await findings(fake := start(fakes.OpenAI(script=once)), fields={"reasoning_effort": "low"})
    assert found["Chat"][0] == "fault" and "`reasoning_effort`" in found["Chat"][1]
    fake.answered.clear()
    await findings(fake, drop=("temperature", "logprobs"))
    assert fake.answered and not any(body.keys() & {"temperature", "logprobs"} for body in fake.answered)


async def test_a_tier_that_would_break_a_conversation_half_way_is_a_fault(start):
    fake = start(fakes.OpenAI(script=once))
    fake.check = lambda _, calls: fakes.need(not calls, "No.")
    found = await findings(fake)
    assert (found["Tool loop"][0], found["Another tier's turns"][0]) == ("fault", "fault")


def test_the_command_names_a_tier_that_no_upstream_lists(start, capsys):
    upstreams = [start(kind(script=once)).upstream for kind in (fakes.DeepSeek, Claude)]
    cascade = json.dumps({"main": [{"model": "deepseek-v4"}, {"model": "claude-latest"}]})
    with pytest.raises(SystemExit, match=r"chat \(main: claude-latest\)\.$"):
        check(engines=EngineSettings(upstream=upstreams), cascade=cascade)
    shown = capsys.readouterr().out
    assert "main: deepseek-v4" in shown and "#models=NAME" in shown
