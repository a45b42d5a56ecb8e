"""Known hosted models have prices without being given any."""

import subprocess
import sys

import pytest
from genai_prices import Usage, calc_price

from tests.support.tiers import list_models
from tests.support.wire import running_wire
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.router.bill.list_prices import PriceList, with_list_prices

STUDENT = Tier("student", "student", student=True)


@pytest.fixture
def fleet(serve, wire):
    list_models(wire, dict.fromkeys(("own", "gpt-4.1")))
    with running_wire() as hosted:
        openai = f"{hosted.url}#kind=openai&models=gpt-4o,gpt-4o-mini,unheard-of"
        yield serve(wire.url, openai, f"{hosted.url}#kind=anthropic&models=claude-sonnet-4-5").router.fleet


def priced(fleet, *tiers):
    given = [Tier(tier, tier) if isinstance(tier, str) else tier for tier in tiers]
    return with_list_prices({"main": given}, fleet)["main"]


def test_a_listed_tier_costs_what_the_list_says(fleet):
    student, mini, claude = priced(fleet, STUDENT, "gpt-4o-mini", "claude-sonnet-4-5")
    usage = Usage(input_tokens=9000, cache_read_tokens=5000, cache_write_tokens=3000, output_tokens=70)
    listed = calc_price(usage, claude.model, provider_id="anthropic").total_price
    assert claude.cost(9000, 70, 5000, 3000) == pytest.approx(float(listed))
    assert (student, mini.cached_price < mini.prompt_price < claude.prompt_price) == (STUDENT, True)


def test_the_operator_s_prices_override_the_list_s_one_by_one(fleet):
    listed, own = (PriceList(fleet).of_model("gpt-4o", price, None) for price in (None, 2))
    assert (own.prompt_price, listed.prompt_price != 2) == (2, True)
    assert (own.completion_price, own.cached_price) == (listed.completion_price, listed.cached_price)


def test_one_s_own_engine_is_not_priced_by_its_model_s_name(fleet):
    assert not PriceList(fleet).of_model("gpt-4.1", None, None).priced


def test_one_s_own_tier_before_a_listed_reference_is_free_and_said_to_be(fleet, caplog):
    own, reference = priced(fleet, "own", "gpt-4o")
    assert (own.priced, own.cost(100, 100), reference.priced) == (True, 0, True)
    assert "no price for 'own'" in caplog.text
    assert all(tier.cost(1, 1) for tier in priced(fleet, Tier("own", "own", {}, 0.1, 0.1), "gpt-4o"))


@pytest.mark.parametrize("models", [("gpt-4o-mini", "own"), ("unheard-of", "gpt-4o")])
def test_with_a_price_that_cannot_be_known_a_cascade_counts_tokens_or_is_refused(fleet, models, caplog):
    assert not any(tier.priced for tier in priced(fleet, *models))
    assert "completion tokens" in caplog.text
    with pytest.raises(InputError, match="no price for"):
        priced(fleet, Tier("first", "own", {}, 1, 1), *models)


def test_the_list_is_not_loaded_for_one_s_own_engines():
    program = (
        "import sys; from thinkrate.router.bill.list_prices import *; PriceList(Fleet([])); "
        "sys.exit('genai_prices' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
