"""Describes the server's own machine. The UI asks for it to resolve a relative `-C`."""

from pathlib import Path

from turngate.exec.environment import user_shell
from turngate.methods.request import Request, machine_of
from turngate.protocol.environment import EnvironmentInfo, EnvironmentInfoParams, ShellInfo
from turngate.protocol.errors import RpcError
from turngate.rpc.registry import Registry

family = Registry()


@family.method("environment/info", access="users", experimental=True)
def info(request: Request, params: EnvironmentInfoParams) -> EnvironmentInfo:
    shell = Path(user_shell(machine_of(request).environ))
    try:
        cwd = Path(request.services.folder_of(request.user)).as_uri()
    except RpcError:  # the server's folder is gone
        cwd = None
    return EnvironmentInfo(ShellInfo(shell.name, str(shell)), cwd)
