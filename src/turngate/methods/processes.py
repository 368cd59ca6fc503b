"""`command/exec` runs under the sandbox policy, `process/spawn` on the host as it is."""

from msgspec import UNSET

from turngate.limits import MIB
from turngate.methods.client_process import ClientProcess
from turngate.methods.command_sandbox import confinement
from turngate.methods.request import Request, load_config, machine_of
from turngate.protocol import processes as wire
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.policy import DangerFullAccess
from turngate.protocol.wire import new_id
from turngate.rpc.registry import Registry
from turngate.runtime import Scope, exclusive

DEFAULT_TIMEOUT_MS = 10_000
DEFAULT_OUTPUT_BYTES = MIB
MOST_BUFFERED_BYTES = 16 * MIB

family = Registry()


class ExecProcess(ClientProcess):
    """A sandboxed command of `command/exec`, whose reply waits for its exit."""

    duplicate = "duplicate active command/exec process id:"
    missing = "no active command/exec for process id"


class SpawnedProcess(ClientProcess):
    """An unsandboxed process of `process/spawn`, whose exit comes as a notification."""

    duplicate = "duplicate active process handle:"
    missing = "no active process for process handle"


def _by_id(params: wire.CommandExecParams | wire.CommandExecTerminateParams) -> Scope | None:
    if params.process_id is None:
        return None
    return exclusive("command", params.process_id, per_connection=True)


def _by_handle(params: wire.ProcessKillParams) -> Scope:
    return exclusive("process", params.process_handle, per_connection=True)


@family.method("command/exec", access="users", scope=_by_id)
async def execute(request: Request, params: wire.CommandExecParams) -> wire.CommandExecResponse:
    _check_combination(params)
    name = new_id() if params.process_id is None else params.process_id
    process = ExecProcess(request.connection, name, params)
    cap = DEFAULT_OUTPUT_BYTES if params.output_bytes_cap is None else params.output_bytes_cap
    timeout = DEFAULT_TIMEOUT_MS if params.timeout_ms is None else params.timeout_ms
    wanted = None if params.disable_output_cap else cap
    affordable = _affordable(process, wanted)
    try:
        cwd = request.services.folder_of(request.user, params.cwd)
        sandbox, environ = await confinement(request, params, cwd)
        await process.start(machine_of(request).launcher, cwd, environ, sandbox=sandbox)
        request.detach()
        exit_code, stdout, stderr = await process.finish(
            None if params.disable_timeout else timeout,
            affordable,
            wire.CommandExecOutputDelta,
            stop_at_cap=affordable != wanted,
        )
    finally:
        process.release()
    if affordable != wanted and (stdout.cap_reached or stderr.cap_reached):
        raise RpcError(
            f"the command was stopped, as its output exceeds {MOST_BUFFERED_BYTES} bytes;"
            " use streamStdoutStderr, or a smaller outputBytesCap",
            "outputTooLarge",
        )
    return wire.CommandExecResponse(exit_code, stdout.text, stderr.text)


@family.method("command/exec/write", access="users", scope=_by_id)
async def write(request: Request, params: wire.CommandExecWriteParams) -> None:
    process = ExecProcess.find(request.connection, params.process_id)
    request.detach()  # a command that does not read must not hold up its own termination
    await process.write(params)


@family.method("command/exec/terminate", access="users", scope=_by_id)
def terminate(request: Request, params: wire.CommandExecTerminateParams) -> None:
    ExecProcess.find(request.connection, params.process_id).close()


@family.method("command/exec/resize", access="users", scope=_by_id)
def resize(request: Request, params: wire.CommandExecResizeParams) -> None:
    ExecProcess.find(request.connection, params.process_id).resize(params.size)


@family.method("process/spawn", access="users", scope=_by_handle, experimental=True)
async def spawn(request: Request, params: wire.ProcessSpawnParams) -> None:
    connection = request.connection
    handle = params.process_handle
    if not handle:
        raise RpcError("processHandle must not be empty", "emptyProcessHandle")
    machine = machine_of(request)
    process = SpawnedProcess(connection, handle, params)
    try:
        config = await load_config(request, params.cwd)
        config.checks.check_command(DangerFullAccess())
        secrets = config.secret_variables
        environ = {name: value for name, value in machine.environ.items() if name not in secrets}
        await process.start(machine.launcher, params.cwd, environ, sandbox=None)
    except BaseException:
        process.release()
        raise
    # Nothing is awaited from here to the reply, so the reply precedes all that this task sends.
    connection.own(connection.tasks.spawn(f"process {handle}", _report(request, process, params)))


@family.method("process/writeStdin", access="users", scope=_by_handle, experimental=True)
async def write_stdin(request: Request, params: wire.ProcessWriteStdinParams) -> None:
    process = SpawnedProcess.find(request.connection, params.process_handle)
    request.detach()
    await process.write(params)


@family.method("process/kill", access="users", scope=_by_handle, experimental=True)
def kill(request: Request, params: wire.ProcessKillParams) -> None:
    SpawnedProcess.find(request.connection, params.process_handle).close()


@family.method("process/resizePty", access="users", scope=_by_handle, experimental=True)
def resize_pty(request: Request, params: wire.ProcessResizePtyParams) -> None:
    SpawnedProcess.find(request.connection, params.process_handle).resize(params.size)


def _check_combination(params: wire.CommandExecParams) -> None:
    if params.process_id is None and (
        params.tty or params.stream_stdin or params.stream_stdout_stderr
    ):
        problem = "command/exec tty or streaming requires a client-supplied processId"
        raise RpcError(problem, "processIdRequired")
    if params.sandbox_policy and params.permission_profile is not None:
        problem = "`permissionProfile` cannot be combined with `sandboxPolicy`"
        raise RpcError(problem, "conflictingPermissions")
    if params.disable_timeout and params.timeout_ms is not None:
        raise invalid_params("command/exec cannot set both timeoutMs and disableTimeout")
    if params.disable_output_cap and params.output_bytes_cap is not None:
        raise invalid_params("command/exec cannot set both outputBytesCap and disableOutputCap")


def _affordable(process: ClientProcess, cap: int | None) -> int | None:
    """The cap on output to apply. Output that is not streamed waits in memory, so it has one."""
    if process.streams:
        return cap
    return MOST_BUFFERED_BYTES if cap is None else min(cap, MOST_BUFFERED_BYTES)


async def _report(
    request: Request, process: SpawnedProcess, params: wire.ProcessSpawnParams
) -> None:
    timeout = DEFAULT_TIMEOUT_MS if params.timeout_ms is UNSET else params.timeout_ms
    cap = DEFAULT_OUTPUT_BYTES if params.output_bytes_cap is UNSET else params.output_bytes_cap
    try:
        exit_code, stdout, stderr = await process.finish(
            timeout, _affordable(process, cap), wire.ProcessOutputDelta
        )
    finally:
        process.release()
    request.connection.notify(
        wire.ProcessExited(
            process_handle=params.process_handle,
            exit_code=exit_code,
            stdout=stdout.text,
            stdout_cap_reached=stdout.cap_reached,
            stderr=stderr.text,
            stderr_cap_reached=stderr.cap_reached,
        )
    )
