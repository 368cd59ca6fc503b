"""The keyword arguments with which a host opens threads and starts turns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

from turngate.protocol.wire import Json, Params

if TYPE_CHECKING:
    from turngate.protocol.policy import ApprovalPolicy, Reviewer, SandboxMode, SandboxPolicy
    from turngate.protocol.settings import CollaborationMode, ReasoningSummary
    from turngate.protocol.threads import MetadataValue

_WITHOUT_EFFECT = {
    *("allowProviderModelFallback", "cyberAccessProgram", "daybreakEnabled"),
    *("daybreakProgramPropagationEnrolled", "experimentalRawEvents", "mockExperimentalField"),
    *("multiAgentMode", "parentTurnId", "personality", "projectId", "responsesapiClientMetadata"),
    *("responsesapiClientMetadataPatch", "rootTurnId", "selectedCapabilityRoots", "serviceName"),
    *("sessionStartSource", "turnTrigger"),
}
"""The protocol's params for a new thread or turn that this server passes over."""


class _CommonOptions(TypedDict, total=False):
    """What can be set for a thread, and changed with any turn."""

    cwd: str
    model: str
    approval_policy: "ApprovalPolicy | Json"
    approvals_reviewer: "Reviewer"
    permissions: str
    runtime_workspace_roots: Sequence[str]
    environments: Sequence[Json]
    service_tier: str | None


class ResumeOptions(_CommonOptions, total=False):
    """The keyword arguments of `Client.resume_thread`."""

    model_provider: str
    sandbox: "SandboxMode"
    config: Mapping[str, object]
    base_instructions: str
    developer_instructions: str
    dynamic_tools: Sequence[Json]


class ThreadOptions(ResumeOptions, total=False):
    """The keyword arguments of `Client.start_thread`."""

    metadata: "Mapping[str, MetadataValue]"
    ephemeral: bool
    history_mode: Literal["legacy", "paginated"]
    thread_source: str


class TurnOptions(_CommonOptions, total=False):
    """The keyword arguments of `Client.turn` and `Client.stream`."""

    sandbox_policy: "SandboxPolicy | Json"
    effort: str
    summary: "ReasoningSummary"
    collaboration_mode: "CollaborationMode | Json"
    disabled_plugin_ids: Sequence[str]
    client_user_message_id: str
    additional_context: Mapping[str, Json]
    output_schema: Json
    service_tier_for_turn: str


def on_wire(options: Mapping[str, object], params: type[Params]) -> Json:
    """Keyword arguments under the wire's names, which are valid too. Any other is a `TypeError`."""
    fields = dict(zip(params.__struct_fields__, params.__struct_encode_fields__, strict=True))
    named: Json = {}
    for name, value in options.items():
        wire_name = fields.get(name, name)
        if wire_name not in fields.values() and name not in _WITHOUT_EFFECT:
            raise TypeError(f"unexpected keyword argument {name!r}; use: {', '.join(fields)}")
        if wire_name in named:
            raise TypeError(f"{name!r} is given twice, in snake case and as on the wire")
        named[wire_name] = value
    return named
