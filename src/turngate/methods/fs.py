"""`fs/*`: a client's own access to files, outside any sandbox, but within a user's enclosure."""

import contextlib
import errno
import io
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from turngate.files import operations
from turngate.files.operations import RefusedError
from turngate.files.watcher import Watch
from turngate.filesystem import in_pool
from turngate.methods.request import Request, machine_of
from turngate.protocol import fs
from turngate.protocol.errors import INTERNAL_ERROR, RpcError
from turngate.rpc.registry import Registry
from turngate.runtime import Scope, exclusive
from turngate.text import encodable

T = TypeVar("T")
family = Registry()

MAX_WATCHES = 256


@contextlib.contextmanager
def _as_rpc_errors() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise RpcError(encodable(error), error.reason) from None
    except OSError as error:
        name = errno.errorcode.get(error.errno or 0)
        raise RpcError(encodable(error), "ioError", INTERNAL_ERROR, errno=name) from None


async def _run(request: Request, work: Callable[..., T], path: str, **options: object) -> T:
    pool = machine_of(request).file_pool
    with _as_rpc_errors():
        return await in_pool(pool, work, _tidy(path), **options)


def _tidy(path: str) -> str:
    """The path without a final slash, which would make an action on a link act on its target."""
    return os.path.normpath(path)


@family.method("fs/readFile", access="users")
async def read_file(request: Request, params: fs.FsPathParams) -> fs.FsReadFileResponse:
    limit = request.services.limits.reply_bytes * 2 // 3  # base64 adds a third
    async with request.connection.room_for_bulk():
        size = min(await _run(request, os.path.getsize, params.path), limit)
        async with request.services.hub.backlogs.room_for(size * 4 // 3):
            data = await _run(request, operations.read_file, params.path, limit=limit)
    return fs.FsReadFileResponse(data)


@family.method("fs/writeFile", access="users")
async def write_file(request: Request, params: fs.FsWriteFileParams) -> None:
    await _run(request, operations.write_file, params.path, content=io.BytesIO(params.data_base64))


@family.method("fs/createDirectory", access="users")
async def create_directory(request: Request, params: fs.FsCreateDirectoryParams) -> None:
    recursive = params.recursive is not False
    await _run(request, operations.create_directory, params.path, recursive=recursive)


@family.method("fs/getMetadata", access="users")
async def get_metadata(request: Request, params: fs.FsPathParams) -> fs.FsGetMetadataResponse:
    return await _run(request, operations.metadata, params.path)


@family.method("fs/readDirectory", access="users")
async def read_directory(request: Request, params: fs.FsPathParams) -> fs.FsReadDirectoryResponse:
    return fs.FsReadDirectoryResponse(await _run(request, operations.read_directory, params.path))


@family.method("fs/remove", access="users")
async def remove(request: Request, params: fs.FsRemoveParams) -> None:
    recursive = params.recursive is not False
    force = params.force is not False
    await _run(request, operations.remove, params.path, recursive=recursive, force=force)


@family.method("fs/copy", access="users")
async def copy(request: Request, params: fs.FsCopyParams) -> None:
    destination = _tidy(params.destination_path)
    await _run(
        request,
        operations.copy,
        params.source_path,
        destination=destination,
        recursive=params.recursive,
    )


def _watch_scope(params: fs.FsUnwatchParams) -> Scope:
    return exclusive("watch", params.watch_id, per_connection=True)


@family.method("fs/watch", access="users", scope=_watch_scope)
async def watch(request: Request, params: fs.FsWatchParams) -> fs.FsWatchResponse:
    connection = request.connection
    watch_id = params.watch_id
    path = _tidy(params.path)
    if connection.resources.get(Watch, watch_id):
        raise RpcError(f"watchId already exists: {watch_id}", "watchExists")

    def changed(paths: list[str]) -> None:
        connection.notify(fs.FsChanged(watch_id, [encodable(each) for each in paths]))

    with _as_rpc_errors():
        started = await machine_of(request).watcher.watch(path, changed)
    # Counted only now, since the connection's other watches start at the same time.
    if connection.resources.count(Watch) >= MAX_WATCHES:
        started.close()
        message = f"a connection can hold {MAX_WATCHES} watches; end one with fs/unwatch"
        raise RpcError(message, "tooManyWatches")
    connection.resources.add(watch_id, started)
    return fs.FsWatchResponse(path)


@family.method("fs/unwatch", access="users", scope=_watch_scope)
def unwatch(request: Request, params: fs.FsUnwatchParams) -> None:
    request.connection.resources.release(Watch, params.watch_id)
