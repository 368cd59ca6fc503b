"""A structured result costs the SDK the same, however many values it has."""

from types import SimpleNamespace

from turngate.mcp.sdk.structured import pack_structured, unpacked


async def test_the_sdk_gets_a_structured_result_as_one_value_and_the_caller_gets_it_whole():
    rows = [{"id": 10**each, "name": "é\n", "owner": None} for each in range(30)]
    result = {"content": [], "structuredContent": {"rows": rows}}

    async def server(_):
        return result

    packed = await pack_structured(SimpleNamespace(method="tools/call"), server)
    assert [type(each) for each in packed["structuredContent"].values()] == [str]
    assert unpacked(packed) == result
