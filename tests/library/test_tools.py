import asyncio
import datetime
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated

import annotated_types
import msgspec
import pydantic
import pytest
from pydantic import Field

from turngate import AppServer, ToolCall, ToolError, about
from turngate.providers.history import text_of
from turngate.testing import call, run_tool

SMALL = Annotated[int, Field(le=100)]


class Payment(pydantic.BaseModel, strict=True):
    euros: SMALL
    day: datetime.date = datetime.date(2030, 1, 1)
    account: str = Field("ours", exclude=True)


@dataclass
class Line:
    euros: SMALL


@dataclass
class LineWithDefault:
    euros: int = Field(1, le=100)


class Mixed(pydantic.BaseModel):
    euros: Annotated[int, msgspec.Meta(le=100)]


class Packed(msgspec.Struct):
    euros: SMALL


class Tree(pydantic.BaseModel):
    parts: list["Tree"] = []


def taking(annotation, *default):
    async def pay(call: ToolCall, json: annotation):
        return json

    pay.__defaults__ = default
    return pay


def outputs(request, count):
    return [text_of(each.content) for each in request.history[-count:]]


@pytest.mark.parametrize(
    ("tool", "holding"),
    [
        (taking(SMALL), int),
        (taking(int, Field(le=100)), int),
        (taking(Annotated[SMALL, about("Euros.")] | None, None), str),
        (taking(Annotated[int, annotated_types.Le(100)]), int),
        (taking(Annotated[int, msgspec.Meta(le=100)]), int),
        (taking(list[SMALL]), lambda euros: [euros]),
        (taking(Payment), lambda euros: {"euros": euros, "day": "2031-02-03"}),
        (taking(Line), lambda euros: {"euros": euros}),
        (taking(dict[str, LineWithDefault]), lambda euros: {"a": {"euros": euros}}),
    ],
)
async def test_a_limit_holds_wherever_it_is_written(tool, holding):
    assert "100" in str(await run_tool(tool, {"json": holding(100)}))
    with pytest.raises(ToolError, match=r"100.*\$\.json"):
        await run_tool(tool, {"json": holding(99999)})


@pytest.mark.parametrize(
    "annotation",
    [
        Mixed,
        Packed,
        Annotated[str, Field(le=100)],
        Annotated[int, Field(max_length=3)],
        Annotated[datetime.datetime, annotated_types.Timezone(None)],
    ],
)
def test_a_constraint_that_would_not_be_enforced_is_refused_at_registration(annotation):
    with pytest.raises(TypeError, match="pay: `json` cannot be checked"):
        AppServer().tool()(taking(annotation))


async def test_a_misspelt_name_is_refused_at_any_depth_and_null_fills_a_required_optional():
    with pytest.raises(ToolError, match=r"no `Day`\. Use only: euros, day"):
        await run_tool(taking(list[Payment | None]), {"json": [{"euros": 1, "Day": "2031-02-03"}]})
    with pytest.raises(ToolError, match="no `prts`"):
        await run_tool(taking(Tree), {"json": {"parts": [{"parts": [{"prts": []}]}]}})
    assert await run_tool(taking(int | None), {"json": None}) is None
    assert await run_tool(taking(dict[str, int]), {"json": {"any": 1}}) == {"any": 1}
    assert await taking(int)(ToolCall(), 5) == 5


async def test_each_call_gets_its_own_copy_of_a_default_list():
    given = await run_tool(taking(list[str], default := ["bug"]), {})
    assert (given, given is default) == (["bug"], False)


async def test_null_stands_for_the_default_only_where_none_is_no_value():
    kinds = int, SMALL, int | None, SMALL | None
    assert [await run_tool(taking(each, 7), {"json": None}) for each in kinds] == [7, 7, None, None]


@pytest.mark.parametrize("annotation", [float, Annotated[float, Field(description="Euros.")]])
async def test_a_number_that_no_approver_could_read_is_refused(annotation):
    assert await run_tool(taking(annotation), {"json": "1.5"}) == 1.5
    with pytest.raises(ToolError, match="Out of range"):
        await run_tool(taking(annotation), {"json": "nan"})


async def test_the_approver_sees_what_will_run_and_nothing_invalid(start_app, model):
    app = await start_app(config=model.config())
    asked, ran = [], []

    @app.tool(approval=lambda payment: payment.euros > 20)
    async def pay(
        call: ToolCall, payment: Annotated[Payment, about("What.")], dry_run: bool = False
    ) -> list[Payment]:
        ran.append((payment.euros, dry_run))
        return [payment]

    async def approve(method, params):
        asked.append(params["command"])
        return {"decision": "accept"}

    model.reply(
        call("pay", payment={"euros": 50}, dryRun=True),
        call("pay", payment={"euros": 99999}),
        call("pay", payment={"euros": 50, "account": "theirs"}, dry_run="true"),
        call("pay", payment={"euros": 5}),
    )
    async with app.connect(on_request=approve) as client:
        _ = [event async for event in client.turn(await client.start_thread(), "go")]
    shown = '{"payment":{"euros":50,"account":"theirs","day":"2030-01-01"},"dry_run":true}'
    assert (asked, ran) == ([f"pay {shown}"], [(50, True), (5, False)])
    misspelt, too_much, _, paid = outputs(model.requests[1], 4)
    assert ("no `dryRun`" in misspelt, "or equal to 100" in too_much) == (True, True)
    assert paid == '[{"euros":5,"day":"2030-01-01"}]'
    schema = model.requests[0].body["tools"][-1]["parameters"]["properties"]["payment"]
    assert (schema["description"], schema["properties"]["euros"]["maximum"]) == ("What.", 100)


@pytest.mark.logs_errors
async def test_an_approval_function_that_fails_or_says_nothing_approves_nothing(start_app, model):
    async def judge(call, json):
        assert json

    app = await start_app(config=model.config())
    with pytest.raises(TypeError, match="takes some of call, json"):
        app.tool(approval=lambda arguments: True)(taking(int))
    app.tool(approval=judge)(taking(int))
    model.reply(call("pay", json=0), call("pay", json=1))
    async with app.connect() as client:
        _ = [event async for event in client.turn(await client.start_thread(), "go")]
    failed, unsure = outputs(model.requests[1], 2)
    assert ("assert 0" in failed, "needs approval" in unsure) == (True, True)


async def test_only_calls_of_a_parallel_tool_overlap(user, model):
    together = asyncio.Barrier(3)
    order = []

    @user.app.tool(parallel=True)
    async def meet(call: ToolCall) -> None:
        await together.wait()

    @user.app.tool()
    async def alone(call: ToolCall, number: int) -> None:
        order.append(number)
        await asyncio.sleep(0.01)
        order.append(number)

    model.reply(*[call("meet") for _ in range(3)], call("alone", number=1), call("alone", number=2))
    await user.turn(await user.start_thread(), "go")
    assert (outputs(model.requests[1], 5), order) == (["null"] * 5, [1, 1, 2, 2])


def test_a_host_without_pydantic_never_loads_it():
    program = """
import sys
from turngate import AppServer, ToolCall
@AppServer().tool()
async def count(call: ToolCall, words: list[str]) -> int: ...
sys.exit(any(name.startswith(("pydantic", "cronsim")) for name in sys.modules))"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
