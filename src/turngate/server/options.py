"""The keyword arguments with which a host opens threads and starts turns."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

import msgspec

from turngate.protocol.encoding import encode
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
_KEYS_WITHOUT_EFFECT = "deferLoading", "name", "retain"
"""The same, for keys inside those params."""


class _CommonOptions(TypedDict, total=False):
    """What can be set for a thread, and changed with any turn."""

    cwd: str | os.PathLike[str]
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


class _PromptOptions(_CommonOptions, total=False):
    """What can be set with any prompt."""

    sandbox_policy: "SandboxPolicy | Json"
    effort: str
    summary: "ReasoningSummary"
    collaboration_mode: "CollaborationMode | Json"
    disabled_plugin_ids: Sequence[str]
    additional_context: Mapping[str, Json]
    output_schema: Json
    service_tier_for_turn: str


class TurnOptions(_PromptOptions, total=False):
    """The keyword arguments of `Client.turn` and `Client.stream`."""

    client_user_message_id: str


class RunOptions(_PromptOptions, total=False):
    """The keyword arguments of `Client.run`, beside `output`."""

    max_steps: int | None
    timeout: float | None
    key: str | None
    wait_for_approval: bool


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
        named[wire_name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(config := named.get("config"), Mapping):
        from turngate.config.unused import unknown_keys

        if unknown := unknown_keys(config):
            raise TypeError(f"`config` has no setting {', '.join(unknown)}")
    for field in msgspec.structs.fields(params):
        if isinstance(given := named.get(field.encode_name), dict | list | tuple):
            with contextlib.suppress(msgspec.ValidationError):  # the server says what is wrong
                plain = msgspec.json.decode(encode(given))
                _refuse_dropped_keys(field.name, plain, msgspec.convert(plain, field.type))
    return named


def _refuse_dropped_keys(path: str, given: object, read: object) -> None:
    """Raise for a key that decoding has lost. The server itself passes over such a misspelling."""
    if isinstance(given, list) and isinstance(read, list):
        for each, each_read in zip(given, read, strict=True):
            _refuse_dropped_keys(path, each, each_read)
    elif isinstance(given, dict) and isinstance(read, dict):
        for key, each in given.items():
            _refuse_dropped_keys(f"{path}.{key}", each, read[key])
    elif isinstance(given, dict) and isinstance(read, msgspec.Struct):
        known = dict(zip(read.__struct_encode_fields__, msgspec.structs.astuple(read), strict=True))
        for key, each in given.items():
            if key in known:
                _refuse_dropped_keys(f"{path}.{key}", each, known[key])
            elif key != read.__struct_config__.tag_field and key not in _KEYS_WITHOUT_EFFECT:
                raise TypeError(f"unexpected key {key!r} in {path}; use: {', '.join(known)}")
