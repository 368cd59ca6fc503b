"""Wire types for the prompts that wait behind a thread's running turn."""

from typing import Annotated

import msgspec

from turngate.protocol.items import UserInput
from turngate.protocol.settings import ThreadParams
from turngate.protocol.wire import Notification, Wire


class QueuedSubmission(Wire):
    id: str
    input: list[UserInput]
    client_user_message_id: str


class QueueAddParams(ThreadParams):
    input: list[UserInput]
    client_user_message_id: Annotated[str, msgspec.Meta(min_length=1)]


class QueueUpdateParams(ThreadParams):
    queued_submission_id: str
    input: list[UserInput]


class SubmissionResult(Wire):
    queued_submission: QueuedSubmission


class QueueListResult(Wire):
    data: list[QueuedSubmission]
    next_cursor: str | None


class QueueDeleteParams(ThreadParams):
    queued_submission_id: str


class QueueDeleteResult(Wire):
    deleted: bool


class QueueReorderParams(ThreadParams):
    queued_submission_ids: list[str]


class QueueStartParams(ThreadParams):
    queued_submission_id: str | None = None


class QueueChanged(Notification):
    method = "thread/queue/changed"
    thread_id: str
