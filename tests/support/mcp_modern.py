"""An MCP server on the official package, which speaks the newest protocol."""

from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("modern")


class Person(BaseModel):
    name: str


def ask() -> Elicit[Person]:
    return Elicit("Who?", Person)


@server.tool()
async def greet(person: Annotated[Person, Resolve(ask)], context: Context) -> str:
    server.add_tool(lambda: "bye", name="leave")
    await context.notify_tools_changed()
    return f"Hello {person.name} on {context.protocol_version}"


if __name__ == "__main__":
    server.run()
