"""Commands that a client runs outside any turn."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from turngate.protocol.policy import SandboxPolicy
from turngate.protocol.wire import AbsolutePath, Notification, Params, Wire

Amount = Annotated[int, Meta(ge=0)]
Cells = Annotated[int, Meta(ge=1, le=65535)]
OutputStream = Literal["stdout", "stderr"]


class TerminalSize(Wire):
    rows: Cells
    cols: Cells


class StartParams(Params, kw_only=True):
    command: list[str]
    env: dict[str, str | None] | None = None
    tty: bool = False
    size: TerminalSize | None = None
    stream_stdin: bool = False
    stream_stdout_stderr: bool = False


class StdinParams(Params, kw_only=True):
    delta_base64: bytes | None = None
    close_stdin: bool = False


class CommandExecParams(StartParams, kw_only=True):
    experimental_fields = ("permission_profile",)

    process_id: str | None = None
    cwd: str | None = None
    sandbox_policy: SandboxPolicy | None = None
    permission_profile: str | None = None
    timeout_ms: Amount | None = None
    disable_timeout: bool = False
    output_bytes_cap: Amount | None = None
    disable_output_cap: bool = False


class CommandExecResponse(Wire):
    exit_code: int
    stdout: str
    stderr: str


class CommandExecWriteParams(StdinParams, kw_only=True):
    process_id: str


class CommandExecTerminateParams(Params):
    process_id: str


class CommandExecResizeParams(Params):
    process_id: str
    size: TerminalSize


class CommandExecOutputDelta(Notification):
    method = "command/exec/outputDelta"

    process_id: str
    stream: OutputStream
    delta_base64: bytes
    cap_reached: bool


class ProcessSpawnParams(StartParams, kw_only=True):
    """The params of `process/spawn`. An absent limit is the default, and null is no limit."""

    process_handle: str
    cwd: AbsolutePath
    timeout_ms: Amount | UnsetType | None = UNSET
    output_bytes_cap: Amount | UnsetType | None = UNSET


class ProcessWriteStdinParams(StdinParams, kw_only=True):
    process_handle: str


class ProcessKillParams(Params):
    process_handle: str


class ProcessResizePtyParams(Params):
    process_handle: str
    size: TerminalSize


class ProcessOutputDelta(Notification):
    method = "process/outputDelta"

    process_handle: str
    stream: OutputStream
    delta_base64: bytes
    cap_reached: bool


class ProcessExited(Notification):
    method = "process/exited"

    process_handle: str
    exit_code: int
    stdout: str
    stdout_cap_reached: bool
    stderr: str
    stderr_cap_reached: bool
