"""Codex's switches that narrow what the agent may do. Each is honoured, or stops the turn."""

from fnmatch import fnmatchcase

from msgspec import Struct, field

from turngate.config.providers import Count
from turngate.protocol.wire import NonEmptyPath
from turngate.text import CHARS_PER_TOKEN

UNENFORCEABLE_FEATURES = ("network_proxy", "rollout_budget", "credential_masking")
"""The features that restrict the agent when they are on, in a way that turngate cannot."""
_FAST_TIERS = ("fast", "priority", "ultrafast")


class Toggle(Struct, frozen=True):
    """A table that is switched with its `enabled` key."""

    enabled: bool | None = None


class FeatureSwitches(Struct, frozen=True):
    """The keys of `[features]` that take something away. The defaults take nothing."""

    shell_tool: bool = True
    unified_exec: bool = True
    unified_exec_tty: bool = True
    view_image: bool = True
    request_permissions_tool: bool = True
    default_mode_request_user_input: bool = True
    hooks: bool = True
    codex_hooks: bool = True
    goals: bool | None = None
    """False allows none. True lets the model set one, which otherwise only a client can."""
    plugins: bool = True
    multi_agent: bool = True
    guardian_approval: bool = True
    fast_mode: bool = True
    ultrafast_mode: bool = True
    network_proxy: bool | Toggle = False
    rollout_budget: bool | Toggle = False
    credential_masking: bool | Toggle = False


class ToolSwitches(Struct, frozen=True):
    """The keys of `[tools]` that remove a tool."""

    view_image: bool = True
    update_plan: bool | Toggle = True
    experimental_request_user_input: bool | Toggle = True
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = field(default_factory=list)

    def lists_allow(self, name: str) -> bool:
        """Whether the two lists leave a built-in tool, or `mcp__SERVER__TOOL`, on offer."""

        def is_in(patterns: list[str]) -> bool:
            return any(fnmatchcase(name, pattern) for pattern in patterns)

        is_enabled = self.enabled_tools is None or is_in(self.enabled_tools)
        return is_enabled and not is_in(self.disabled_tools)


class SkillCatalogSwitch(Struct, frozen=True):
    """The key of `[skills]` that keeps the list of skills from the model."""

    include_instructions: bool = True


class AutoReviewSettings(Struct, frozen=True):
    """The keys of `[auto_review]` that make Codex's automatic reviewer stricter."""

    policy: str = ""
    extra_policy: str = ""
    circuit_break_action: str = "default"


class Restrictions(Struct, frozen=True):
    """The switches as TOML names them, and what follows from them for a turn."""

    features: FeatureSwitches = field(default_factory=FeatureSwitches)
    tools: ToolSwitches = field(default_factory=ToolSwitches)
    skills: SkillCatalogSwitch = field(default_factory=SkillCatalogSwitch)
    auto_review: AutoReviewSettings = field(default_factory=AutoReviewSettings)
    tools_view_image: bool = True
    experimental_use_unified_exec_tool: bool = True
    tool_output_token_limit: Count | None = None
    background_terminal_max_timeout: Count | None = None
    model_catalog_json: NonEmptyPath | None = None
    include_environment_context: bool = True
    include_environment_context_time: bool = True
    include_permissions_instructions: bool = True
    include_collaboration_mode_instructions: bool = True

    def allows_tool(self, name: str) -> bool:
        """Whether the model may be offered the built-in tool of this name."""
        if not self.tools.lists_allow(name):
            return False
        match name:
            case "exec_command" | "write_stdin" | "read_file":
                return self.features.shell_tool
            case "request_permissions":
                return self.features.shell_tool and self.features.request_permissions_tool
            case "view_image":
                return self.features.view_image and self.tools.view_image and self.tools_view_image
            case "update_plan":
                return _is_on(self.tools.update_plan, default=True)
            case "request_user_input":
                return _is_on(self.tools.experimental_request_user_input, default=True)
        return True

    @property
    def allows_terminals(self) -> bool:
        """Whether a command of the model's may have a terminal to type into."""
        unified = self.features.unified_exec and self.experimental_use_unified_exec_tool
        return unified and self.features.unified_exec_tty

    @property
    def allows_hooks(self) -> bool:
        return self.features.hooks and self.features.codex_hooks

    def output_chars(self, most: int) -> int:
        """How much of a tool's output the model may read, which is never more than `most`."""
        tokens = self.tool_output_token_limit
        return most if tokens is None else min(most, tokens * CHARS_PER_TOKEN)

    def switch_against_tier(self, tier: str | None) -> str | None:
        """The switch that rules out this service tier, if one does."""
        if tier == "ultrafast" and not self.features.ultrafast_mode:
            return "features.ultrafast_mode"
        return "features.fast_mode" if tier in _FAST_TIERS and not self.features.fast_mode else None

    def unenforceable_in_turns(self) -> list[str]:
        """The keys that would restrict any turn in Codex, and that turngate cannot enforce."""
        return ["features.rollout_budget"] if _is_on(self.features.rollout_budget) else []

    def unenforceable_in_sandbox(self, has_network: bool, has_domains: bool) -> list[str]:
        """The same for a sandboxed command. `has_domains` says if its profile lists hosts."""
        keys = ["features.credential_masking"] if _is_on(self.features.credential_masking) else []
        # A profile's domains put commands behind our proxy. A table here has rules that we lack.
        is_met = has_domains and self.features.network_proxy is True
        if has_network and _is_on(self.features.network_proxy) and not is_met:
            keys.append("features.network_proxy")
        return keys

    def unenforceable_in_auto_review(self) -> list[str]:
        """The same for a turn in which a model gives the approvals."""
        keys = ["auto_review.policy"] if self.auto_review.policy.strip() else []
        if self.auto_review.extra_policy.strip():
            keys.append("auto_review.extra_policy")
        if self.auto_review.circuit_break_action != "default":
            keys.append("auto_review.circuit_break_action")
        return keys


def _is_on(switch: bool | Toggle, default: bool = False) -> bool:
    if isinstance(switch, bool):
        return switch
    return default if switch.enabled is None else switch.enabled
