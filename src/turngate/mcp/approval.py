"""Which calls need approval. Clients know the request as an elicitation with an empty form."""

from turngate.config.mcp import ApprovalMode, McpToolConfig
from turngate.mcp.caller import Caller, may_ask
from turngate.mcp.definition import Definition
from turngate.protocol.mcp import Elicitation, McpToolCall
from turngate.protocol.questions import ApprovalRequest
from turngate.protocol.wire import Json, now_ms
from turngate.tools.approval import Need, _Approved, _review
from turngate.tools.bench import Bench
from turngate.tools.tool import ToolError


def only_reads(tool: Json) -> bool:
    hints = tool.get("annotations", {})
    return bool(hints.get("readOnlyHint") and not hints.get("destructiveHint"))


def _needs_approval(bench: Bench, mode: ApprovalMode, tool: Json) -> bool:
    if mode != "auto":
        return mode == "prompt" or (mode == "writes" and not only_reads(tool))
    hints = tool.get("annotations", {})
    contained = hints.get("destructiveHint") is False and hints.get("openWorldHint") is False
    # With no sandbox and no asking, any command runs too.
    unrestricted = bench.sandbox is None and bench.turn.settings.approval_policy == "never"
    return not (only_reads(tool) or contained or unrestricted)


async def approve(bench: Bench, definition: Definition, tool: Json, item: McpToolCall) -> None:
    """Returns if the call may go ahead, and raises `ToolError` if not."""
    turn, config = bench.turn, definition.config
    own_mode = config.tools.get(item.tool, McpToolConfig()).approval_mode
    mode = own_mode or config.default_tools_approval_mode
    if not _needs_approval(bench, mode, tool):
        return
    if not may_ask(turn.settings.approval_policy):
        raise ToolError(
            "Not done: it needs approval, and the approval policy rules out asking. The user can"
            f' set approval_mode = "approve" in [mcp_servers.{item.server}.tools.{item.tool}].'
        )
    approved, key = turn.thread.holdings.one(_Approved, _Approved).keys, (definition.key, item.tool)
    if mode == "auto" and key in approved:
        return
    reason = f"Let the MCP server {item.server} run its tool {item.tool}?"
    if turn.settings.approvals_reviewer != "user":
        action = {"type": "mcpToolCall", "server": item.server, "toolName": item.tool}
        request = ApprovalRequest(*turn.ids, item.id, now_ms(), reason)
        await _review(bench, Need(request, action, frozenset(), "rules"))
        return
    meta = {"codex_approval_kind": "mcp_tool_call", "tool_params": item.arguments}
    meta |= {"persist": "session"} if mode == "auto" else {}
    form = {"type": "object", "properties": {}}
    await turn.save()
    question = Elicitation(*turn.ids, item.server, "form", reason, meta, form)
    if not (answer := await Caller(turn.thread).ask(question)):
        raise ToolError("Not done: the request for approval got no valid answer.")
    if answer.action == "cancel":
        turn.interrupt()
    if answer.action != "accept":
        raise ToolError("The user declined this. Do not try to get the same effect another way.")
    if (answer.meta or {}).get("persist") == "session":
        approved.add(key)
