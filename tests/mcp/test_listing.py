from functools import partial
from types import SimpleNamespace

import mcp_types

from turngate.mcp.sdk.listing import split_pages, whole_list


async def test_the_sdk_gets_long_pages_in_parts_and_the_server_only_its_own_cursors():
    tools = [{"name": f"t{each}", "inputSchema": {"type": "object"}} for each in range(1800)]
    pages = {None: {"tools": tools[:1200], "nextCursor": "2"}, "2": {"tools": tools[1200:]}}
    sizes = []

    async def server(cursor, message):
        return pages.pop(cursor)

    async def sdk(cursor):
        part = await split_pages(SimpleNamespace(method="tools/list"), partial(server, cursor))
        sizes.append(len(part["tools"]))
        return mcp_types.ListToolsResult.model_validate(part)

    assert await whole_list(sdk, "tools") == tools
    assert sizes == [500, 500, 200, 500, 100]
