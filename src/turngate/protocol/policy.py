"""What an agent may do, and who is asked about the rest."""

from typing import Literal

import msgspec

from turngate.protocol.wire import AbsolutePath, Wire

SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
Reviewer = Literal["user", "auto_review", "guardian_subagent"]


class ApprovalSwitches(msgspec.Struct):
    """For each kind of request, whether it is put to the reviewer or else refused unasked."""

    sandbox_approval: bool
    rules: bool
    mcp_elicitations: bool
    request_permissions: bool = False
    skill_approval: bool = False


class Granular(Wire):
    granular: ApprovalSwitches


ApprovalPolicy = Literal["untrusted", "on-request", "never"] | Granular


class ReadOnly(Wire, tag="readOnly"):
    network_access: bool = False


class WorkspaceWrite(Wire, tag="workspaceWrite"):
    writable_roots: list[AbsolutePath] = msgspec.field(default_factory=list)
    network_access: bool = False
    exclude_tmpdir_env_var: bool = False
    exclude_slash_tmp: bool = False


class DangerFullAccess(Wire, tag="dangerFullAccess"):
    pass


class ExternalSandbox(Wire, tag="externalSandbox"):
    """The policy of a server that something else confines, so commands run as they are."""

    network_access: Literal["restricted", "enabled"] = "restricted"


SandboxPolicy = ReadOnly | WorkspaceWrite | DangerFullAccess | ExternalSandbox
