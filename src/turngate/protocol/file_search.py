"""Wire types of `fuzzyFileSearch` and its sessions."""

from typing import Annotated, Literal

import msgspec

from turngate.protocol.wire import Notification, Params, PathText, Wire

Query = Annotated[str, msgspec.Meta(max_length=512)]
Roots = Annotated[list[PathText], msgspec.Meta(max_length=256)]


class FuzzyFileSearchResult(msgspec.Struct):
    """One path that matches. The protocol spells its fields in snake case."""

    root: str
    path: str
    match_type: Literal["file", "directory"]
    file_name: str
    score: int
    indices: list[int]


class FuzzyFileSearchParams(Params):
    query: Query
    roots: Roots
    cancellation_token: str | None = None


class FuzzyFileSearchResponse(Wire):
    files: list[FuzzyFileSearchResult]


class SearchSessionParams(Params):
    session_id: str


class SearchSessionStartParams(SearchSessionParams):
    roots: Roots


class SearchSessionUpdateParams(SearchSessionParams):
    query: Query


class SearchSessionUpdated(Notification):
    method = "fuzzyFileSearch/sessionUpdated"

    session_id: str
    query: str
    files: list[FuzzyFileSearchResult]


class SearchSessionCompleted(Notification):
    method = "fuzzyFileSearch/sessionCompleted"

    session_id: str
