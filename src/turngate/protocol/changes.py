"""How a client is shown what a patch changes and what a command does."""

import msgspec

from turngate.protocol.wire import Wire


class AddKind(Wire, tag="add"):
    pass


class DeleteKind(Wire, tag="delete"):
    pass


class UpdateKind(Wire, tag="update"):
    move_path: str | None = msgspec.field(default=None, name="move_path")


class FileUpdateChange(Wire):
    path: str
    kind: AddKind | DeleteKind | UpdateKind
    diff: str
    """The content of an added or deleted file, or the bare hunks of an update."""


class ReadAction(Wire, tag="read"):
    command: str
    name: str
    path: str


class ListFilesAction(Wire, tag="listFiles"):
    command: str
    path: str | None = None


class SearchAction(Wire, tag="search"):
    command: str
    query: str | None = None
    path: str | None = None


class UnknownAction(Wire, tag="unknown"):
    command: str


CommandAction = ReadAction | ListFilesAction | SearchAction | UnknownAction
