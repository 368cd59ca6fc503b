"""Which calls need approval. Clients know the request as an elicitation with an empty form."""

from turngate.config.mcp import ApprovalMode, McpToolConfig
from turngate.mcp.definition import McpDefinition
from turngate.protocol.mcp import Elicitation, ElicitationAnswer, McpToolCall
from turngate.protocol.questions import ApprovalAnswer, ApprovalRequest
from turngate.protocol.wire import Json, now_ms
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.hooked import require_approval
from turngate.turns.approvals import ApprovalSpec, Ask


def only_reads(tool: Json) -> bool:
    hints = tool.get("annotations", {})
    return bool(hints.get("readOnlyHint") and not hints.get("destructiveHint"))


def _needs_approval(context: TurnContext, mode: ApprovalMode, tool: Json) -> bool:
    if mode != "auto":
        return mode == "prompt" or (mode == "writes" and not only_reads(tool))
    hints = tool.get("annotations", {})
    contained = hints.get("destructiveHint") is False and hints.get("openWorldHint") is False
    # With no sandbox and no asking, any command runs too.
    unrestricted = context.sandbox is None and context.approvals.never_asks
    return not (only_reads(tool) or contained or unrestricted)


async def approve(
    call: ActiveCall, definition: McpDefinition, tool: Json, item: McpToolCall
) -> None:
    """Return if the call may go ahead, and raise `ToolError` if not."""
    context = call.context
    turn = context.turn
    if not only_reads(tool):
        context.check_may_write(item.tool)
    config = definition.config
    own_mode = config.tools.get(item.tool, McpToolConfig()).approval_mode
    mode = own_mode or config.default_tools_approval_mode
    if not _needs_approval(context, mode, tool):
        return
    reason = f"Let the MCP server {item.server} run its tool {item.tool}?"

    async def ask(ask_user: Ask) -> ApprovalAnswer | None:
        meta = {"codex_approval_kind": "mcp_tool_call", "tool_params": item.arguments}
        meta |= {"persist": "session"} if mode == "auto" else {}
        form = {"type": "object", "properties": {}}
        question = Elicitation(
            turn.thread_id,
            turn.id,
            server_name=item.server,
            mode="form",
            message=reason,
            meta=meta,
            requested_schema=form,
        )
        if not (answer := await ask_user(question, ElicitationAnswer)):
            return None
        lasting = answer.action == "accept" and (answer.meta or {}).get("persist") == "session"
        return ApprovalAnswer("acceptForSession" if lasting else answer.action, answer.unattended)

    why = f"The approval mode of {item.tool} in [mcp_servers.{item.server}] is `{mode}`."
    # Without the item, since this kind cannot be "declined": it ends as failed.
    spec = ApprovalSpec(
        request=ApprovalRequest(
            turn.thread_id, turn.id, item_id=item.id, started_at_ms=now_ms(), reason=why
        ),
        action={"type": "mcpToolCall", "server": item.server, "toolName": item.tool},
        effect=[item.server, item.tool, item.arguments],
        switch="mcp_elicitations",
        keys=frozenset([(definition.key, item.tool)] if mode == "auto" else []),
        ask=ask,
    )
    await require_approval(call, spec)
