"""Which calls need approval. Clients know the request as an elicitation with an empty form."""

from turngate.config.mcp import ApprovalMode, McpToolConfig
from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import McpDefinition
from turngate.protocol.mcp import Elicitation, McpToolCall
from turngate.protocol.questions import ApprovalAnswer, ApprovalRequest
from turngate.protocol.wire import Json, now_ms
from turngate.tools.approval import ApprovalSpec, require_approval
from turngate.tools.context import TurnContext


def only_reads(tool: Json) -> bool:
    hints = tool.get("annotations", {})
    return bool(hints.get("readOnlyHint") and not hints.get("destructiveHint"))


def _needs_approval(context: TurnContext, mode: ApprovalMode, tool: Json) -> bool:
    if mode != "auto":
        return mode == "prompt" or (mode == "writes" and not only_reads(tool))
    hints = tool.get("annotations", {})
    contained = hints.get("destructiveHint") is False and hints.get("openWorldHint") is False
    # With no sandbox and no asking, any command runs too.
    unrestricted = context.sandbox is None and context.turn.settings.approval_policy == "never"
    return not (only_reads(tool) or contained or unrestricted)


async def approve(
    context: TurnContext, definition: McpDefinition, tool: Json, item: McpToolCall
) -> None:
    """Returns if the call may go ahead, and raises `ToolError` if not."""
    turn, config = context.turn, definition.config
    own_mode = config.tools.get(item.tool, McpToolConfig()).approval_mode
    mode = own_mode or config.default_tools_approval_mode
    if not _needs_approval(context, mode, tool):
        return
    reason = f"Let the MCP server {item.server} run its tool {item.tool}?"

    async def ask() -> ApprovalAnswer | None:
        meta = {"codex_approval_kind": "mcp_tool_call", "tool_params": item.arguments}
        meta |= {"persist": "session"} if mode == "auto" else {}
        form = {"type": "object", "properties": {}}
        await turn.save()
        question = Elicitation(*turn.ids, item.server, "form", reason, meta, form)
        if not (answer := await McpCaller(turn.thread).ask(question)):
            return None
        lasting = answer.action == "accept" and (answer.meta or {}).get("persist") == "session"
        return ApprovalAnswer("acceptForSession" if lasting else answer.action)

    why = f"The approval mode of {item.tool} in [mcp_servers.{item.server}] is `{mode}`."
    request = ApprovalRequest(*turn.ids, item.id, now_ms(), why)
    action = {"type": "mcpToolCall", "server": item.server, "toolName": item.tool}
    keys = frozenset([(definition.key, item.tool)] if mode == "auto" else [])
    # Without the item, since this kind cannot be "declined". It ends as failed.
    await require_approval(
        context, None, ApprovalSpec(request, action, keys, "mcp_elicitations", ask)
    )
