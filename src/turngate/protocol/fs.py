"""Wire types of `fs/*`. A `bytes` field is base64 on the wire."""

from turngate.protocol.wire import AbsolutePath, Notification, Params, Wire


class FsPathParams(Params):
    path: AbsolutePath


class FsReadFileResponse(Wire):
    data_base64: bytes


class FsWriteFileParams(FsPathParams):
    data_base64: bytes


class FsCreateDirectoryParams(FsPathParams):
    recursive: bool | None = None


class FsGetMetadataResponse(Wire):
    is_directory: bool
    is_file: bool
    is_symlink: bool
    created_at_ms: int
    modified_at_ms: int
    size_bytes: int | None


class FsReadDirectoryEntry(Wire):
    file_name: str
    is_directory: bool
    is_file: bool


class FsReadDirectoryResponse(Wire):
    entries: list[FsReadDirectoryEntry]


class FsRemoveParams(FsPathParams):
    recursive: bool | None = None
    force: bool | None = None


class FsCopyParams(Params):
    source_path: AbsolutePath
    destination_path: AbsolutePath
    recursive: bool = False


class FsUnwatchParams(Params):
    watch_id: str


class FsWatchParams(FsUnwatchParams):
    path: AbsolutePath


class FsWatchResponse(Wire):
    path: str


class FsChanged(Notification):
    method = "fs/changed"

    watch_id: str
    changed_paths: list[str]
