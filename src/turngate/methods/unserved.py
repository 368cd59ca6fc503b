"""Why each method of the protocol that has no handler has none. docs/protocol.md prints this."""

import contextlib
from typing import NamedTuple

import msgspec

from turngate.protocol.errors import METHOD_NOT_FOUND, RpcError
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import Envelope
from turngate.services import Services


class Unserved(NamedTuple):
    """Methods of the protocol that have no handler, and what their callers are told."""

    why: str
    methods: str
    """Names with spaces between them. One that ends in `*` stands for all that begin so."""
    is_hidden_by_ui: bool = False
    """Whether the official UI drops the error's words, so that it must be shown them apart."""

    def covers(self, name: str) -> bool:
        return any(
            name.startswith(each[:-1]) if each.endswith("*") else name == each
            for each in self.methods.split()
        )


UNSERVED = (
    Unserved(
        "turngate keeps no memories; put what should last into AGENTS.md",
        "memory/* thread/memory/read thread/memoryMode/set",
        is_hidden_by_ui=True,
    ),
    Unserved(
        "turngate has no pins, sections or projects yet; a thread can have a name",
        "project/* threadSection/* thread/section/move",
    ),
    Unserved(
        "turngate attaches nothing to threads, so a side chat is not saved",
        "thread/attachment/* thread/attachmentOwner/list",
    ),
    Unserved(
        "turngate has no search of messages yet; thread/list searches names and first prompts",
        "thread/search*",
    ),
    Unserved(
        "turngate gives history only as turns and items: use thread/turns/list, thread/items/list",
        "thread/items/read thread/metadata/list thread/timeline/list",
    ),
    Unserved(
        "turngate asks a model only within a turn; use an ephemeral fork for a side question",
        "thread/sample* thread/prediction/request thread/guardianReview",
    ),
    Unserved(
        "A turn keeps its settings; thread/settings/update changes those of the next",
        "turn/settings/update",
    ),
    Unserved(
        "turngate counts only the questions that it asks itself",
        "thread/increment_elicitation thread/decrement_elicitation",
    ),
    Unserved(
        "turngate adds no environment at run time; choose one with the setting `environment`",
        "environment/add environment/status thread/environment/attach",
    ),
    Unserved(
        "turngate takes providers from config.toml; edit that, or use config/batchWrite",
        "modelProvider/capabilities/read modelProvider/config/write modelProvider/default/set",
    ),
    Unserved(
        "turngate has no set-up or login for a cloud or a gateway; name it in config.toml",
        "account/bedrock/* account/gatewayOAuth/* account/gcp/setup",
    ),
    Unserved(
        "turngate does not manage OpenAI accounts; `turngate cost` shows what was used",
        "account/rateLimit* account/securitySetup/read account/sendAddCreditsNudgeEmail"
        " account/usage/read account/workspaceMessages/read accountSession/* userVerification/*",
    ),
    Unserved(
        "turngate does not use OpenAI's services for apps, shared plugins and remote control",
        "app/* plugin/reconcile plugin/search plugin/share/* plugin/skill/read remoteControl/*",
    ),
    Unserved("turngate has no voice", "account/voiceSettings/* thread/realtime/*"),
    Unserved("turngate collects no feedback, and sends none to OpenAI", "feedback/*"),
    Unserved("turngate passes on no event streams of MCP servers", "mcpServer/event/stream/*"),
    Unserved(
        "turngate has no experiments; features are set in config.toml",
        "experimentalFeature/enablement/set",
    ),
    Unserved("turngate makes no name unique; use fs/createDirectory", "fs/createUniqueDirectory"),
    Unserved("turngate keeps threads in a database, not in rollouts", "rollout/compress"),
    Unserved("turngate runs on Linux", "windowsSandbox/*"),
    Unserved("It is for Codex's own tests", "mock/experimentalMethod"),
)


def refusal(services: Services, connection: Connection, request: Envelope) -> RpcError:
    """The error for a request that has no handler."""
    message = f"Method not found: {request.method}"
    if known := next((each for each in UNSERVED if each.covers(request.method or "")), None):
        message += f". {known.why}."
        if known.is_hidden_by_ui and connection.is_terminal_ui:
            # These would slow the server's start.
            from turngate.methods.terminal_ui import show
            from turngate.protocol.settings import ThreadParams

            thread_id = None
            with contextlib.suppress(msgspec.DecodeError):
                thread_id = msgspec.json.decode(request.params, type=ThreadParams).thread_id
            show(services, connection, thread_id, words=f"{known.why}.")
    return RpcError(message, "methodNotFound", METHOD_NOT_FOUND)
