import json
from decimal import Decimal
from threading import current_thread, main_thread
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from turngate.costs import price_list
from turngate.costs.budget import Spending
from turngate.costs.monthly import MonthlyBudget
from turngate.costs.prices import CostSettings, dollars, estimate, vendor_url
from turngate.costs.pricing_api import parse_reply
from turngate.protocol.turns import TokenCounts
from turngate.providers.model import ProviderError
from turngate.store.records import Price, RequestRecord

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com/v1"
DECEMBER_2026 = 1_797_000_000_000
USED = TokenCounts(0, 100_000, 50_000, 10_000, 1000, 500)


def request(url=OPENAI, model="gpt-6.2-sol", tier=None, used=USED, price=None):
    place = DECEMBER_2026, "turn", 0, "thread", DECEMBER_2026
    return RequestRecord(*place, "p", vendor_url(url), model, tier, used, price)


@pytest.mark.parametrize(
    ("changes", "usd"),
    [
        ({}, "0.12"),  # 40k at 2, 50k read at 0.1, 10k written at 2.5, 1k out at 10
        ({"tier": "auto"}, "0.12"),
        ({"tier": "priority"}, "0.24"),
        ({"url": "https://user:secret@API.openai.com:443/v1?key=k"}, "0.12"),
        ({"used": TokenCounts(0, 300_000)}, "1.2"),  # a long request has a higher rate
        ({"url": ANTHROPIC, "model": "claude-haiku-4-5"}, "0.0625"),
        ({"price": Price(Decimal(1), Decimal(2))}, "0.102"),
        ({"price": Price(*map(Decimal, (1, 2, 0, 3)))}, "0.072"),
        ({"price": Price(Decimal(0), Decimal(0))}, "0"),
        ({"tier": "unheard-of"}, None),
        ({"model": "unheard-of"}, None),
        ({"used": None}, None),
        ({"used": TokenCounts(0, 10, 20)}, None),
        ({"url": "http://localhost:11434/v1"}, None),
        ({"url": "https://proxy.example.org/v1"}, None),
        ({"url": "https://api.openai.com.example.org/v1"}, None),
    ],
)
def test_a_request_has_a_price_only_where_that_is_evidently_right(changes, usd):
    assert estimate(request(**changes), CostSettings()) == (usd and Decimal(usd))


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("https://generativelanguage.googleapis.com/v1beta/openai", "models/gemini-2.5-flash"),
        ("https://openrouter.ai/api/v1", "openai/gpt-5.5"),
        ("https://openrouter.ai/api/v1", "anthropic/claude-sonnet-4.5"),
        ("https://api.deepseek.com", "deepseek-chat"),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
        ("https://api.mistral.ai/v1", "mistral-medium-latest"),
        ("https://api.x.ai/v1", "grok-4"),
    ],
)
def test_each_built_in_provider_has_list_prices(url, model):
    assert estimate(request(url, model), CostSettings()) > 0


async def test_list_prices_are_by_request_and_are_kept_once_worked_out(app, client):
    first, second = (request(used=TokenCounts(0, 200_000)) for _ in range(2))
    second.number = 1
    await app._services.store.write("thread", [first, second])
    for _ in range(2):
        assert (await client.call("turngate/cost/read"))["total"]["usd"] == "0.8"
    sql = "SELECT count(listed_usd) FROM requests"
    assert await app._services.store.database.read(lambda db: db.fetch(sql)) == [(2,)]


@given(st.decimals(0, 10**6, places=9))
def test_an_amount_goes_on_the_wire_exactly_and_without_an_exponent(usd):
    assert Decimal(text := dollars(usd)) == usd
    assert text.replace(".", "", 1).isdigit()


values = st.none() | st.integers() | st.text() | st.sampled_from(["priced", "1e999", "sNaN", "1"])
names = st.sampled_from(["turn_id", "status", "total_usd", "event_count", "responses"])


@given(st.lists(values | st.dictionaries(names, values)))
def test_a_bad_entry_spoils_no_other(entries):
    good = {"turn_id": "good one", "status": "priced", "total_usd": "2.5", "event_count": 1}
    costs = parse_reply(json.dumps({"turns": [*entries, good]}).encode())
    assert costs["good one"].amount(1) == Decimal("2.5")
    assert all((cost.amount(0) or 0) >= 0 for cost in costs.values())


@given(st.binary() | st.sampled_from([b"{}", b'{"turns": null}', b"[]"]))
def test_a_reply_that_is_no_list_is_an_error(body):
    with pytest.raises(ProviderError):
        parse_reply(body)


@pytest.mark.parametrize(
    ("url", "model"), [(OPENAI, "gpt-6.2-sol"), (ANTHROPIC, "claude-opus-5-6")]
)
def test_searches_have_their_list_price(url, model):
    searched = request(url, model, used=TokenCounts())
    searched.searches = 3
    assert estimate(searched, CostSettings()) == Decimal("0.03")


async def test_a_users_budget_loads_the_list_off_the_loop_even_with_a_price_of_its_own(monkeypatch):
    """The answer may name another model, which is then looked up on the loop."""
    threads = []
    monkeypatch.setattr(price_list, "listed_cost", lambda *_: threads.append(current_thread()))
    budget = MonthlyBudget(None, None, record=None, save=None, deciding=None)
    await budget.expect(request(price=Price(Decimal(1), Decimal(1))), CostSettings())
    assert [each is main_thread() for each in threads] == [False]


async def test_a_request_that_is_answered_while_the_ledger_is_read_counts_once():
    paid = replace(request(), listed_usd="1")
    seen, missed = replace(paid, number=1), replace(paid, number=2)

    async def lines(_chosen, after, _limit):
        if after:
            return []
        spending.charge(seen)
        spending.charge(missed)
        return [SimpleNamespace(request=each, settled_usd=None) for each in (paid, seen)]

    spending = Spending("thread", SimpleNamespace(lines=lines), save=AsyncMock())
    await spending.count(CostSettings())
    assert spending.usd == 3
