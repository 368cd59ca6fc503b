"""Where turngate departs from the reference on purpose.

The comparison with the reference allows only what is listed here, and docs/protocol.md prints it.
"""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Difference:
    topic: str
    reference: str
    turngate: str
    ignored: tuple[str, ...] = ()
    """Events that are left out of both outlines."""
    edits: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By a pattern of flows: what to replace in the reference's outline to get ours."""


_DELTA = "item/agentMessage/delta"
_READ = "thread/readState/changed"

EVENTS = [
    Difference(
        "Unfinished messages",
        "An interrupt, a steer or a retry leaves the message open, and its text is lost.",
        "Every item completes, and the text so far stays in the history.",
        edits={
            "interrupt": (_DELTA, f"{_DELTA} -agentMessage {_READ}"),
            "steer": (rf"{_DELTA} \+user", f"{_DELTA} -agentMessage +user"),
        },
    ),
    Difference(
        "A steer that waits at an interrupt",
        "Is dropped.",
        "Stays in the turn. Only when the terminal UI interrupts are its own dropped, as it sends"
        " them again.",
    ),
    Difference(
        "A reply and its events",
        "Events may overtake the reply.",
        "The reply that starts a turn comes before the turn's events.",
        ignored=("reply",),
    ),
    Difference(
        "Token usage",
        "Sent after a request's tools have finished.",
        "Sent as soon as the request ends, and after every resume.",
        ignored=("thread/tokenUsage/updated",),
    ),
    Difference(
        "Empty events",
        "Sends rate limits, goal and remote control events with nothing in them.",
        "Sends none.",
        ignored=(
            "account/rateLimits/updated",
            "thread/goal/cleared",
            "remoteControl/status/changed",
        ),
    ),
    Difference(
        "Unknown models",
        "Warns on every turn, and withholds `apply_patch`.",
        "Every model gets tools to edit with, and no warning.",
        edits={".*": ("warning ", "")},
    ),
    Difference(
        "Web search",
        "Is on by default, from stored pages.",
        "Is [off until asked for](web-search.md), since it is billed.",
    ),
    Difference(
        "Status around an approval",
        "The status and the item's events come in either order.",
        "The item starts first and completes last.",
        edits={
            "accept|decline|cancel": (
                r"S:waitingOnApproval \+commandExecution",
                "+commandExecution S:waitingOnApproval",
            ),
            "decline|cancel|accept": ("-commandExecution S:active", "S:active -commandExecution"),
        },
    ),
    Difference(
        "Reasoning summaries",
        "Announces a part only if the provider does.",
        "Announces every part.",
        edits={"reasoning": (r"\+reasoning", "+reasoning item/reasoning/summaryPartAdded")},
    ),
    Difference(
        "The turn's diff",
        "Sent after each patch, and again at the end.",
        "Sent after each patch.",
        edits={"patch": ("-agentMessage turn/diff/updated", "-agentMessage")},
    ),
    Difference(
        "Review",
        "Has two turn ids, starts before its turn, and repeats the findings after its end.",
        "One ordinary, read-only turn. The findings come before its end, each with its priority,"
        " and the prompt is no item.",
        edits={
            "review": (
                r"\+enteredReviewMode .* \+agentMessage -agentMessage",
                "S:active turn/started +enteredReviewMode -enteredReviewMode +agentMessage"
                f" {_DELTA} -agentMessage +exitedReviewMode -exitedReviewMode",
            )
        },
    ),
    Difference(
        "Retries",
        "A cut answer is streamed again from its start.",
        "Text already shown is held back. If the new answer departs from it, the cut message ends"
        " as `commentary` and a new one begins.",
    ),
    Difference(
        "Joining a running turn",
        "The snapshot has finished items only, and deltas arrive for items never started.",
        "Open items come with their text so far: in the snapshot, or replayed as events with"
        " `excludeTurns`.",
    ),
    Difference(
        "`thread/started`",
        "Goes to every connection.",
        "Goes to the client that opened the thread. Status and names go to all.",
    ),
]

COMMANDS = [
    Difference(
        "Interrupt",
        "A running command goes on.",
        "One whose call has not returned stops before the turn ends.",
    ),
    Difference(
        "Blocked and declined commands",
        "May get no item, and vanish on resume.",
        "Are items, and stay in the history. The UI draws no declined one after a resume.",
    ),
    Difference(
        "Early output",
        "Is only in `aggregatedOutput`.",
        "Streams like the rest.",
        edits={
            "(shell )?command": (
                r"(\+commandExecution) -",
                r"\1 item/commandExecution/outputDelta -",
            )
        },
    ),
    Difference(
        "Saying no",
        "`availableDecisions` has only `cancel`, which ends the turn.",
        "It has `decline` too, and the turn goes on.",
    ),
    Difference(
        "`untrusted` approval",
        "An approved command gets past the sandbox.",
        "It stays inside, unless the request says that it would run outside.",
    ),
    Difference(
        "Shell",
        "A login shell (`-lc`).",
        "A non-login shell (`-c`): no profile is read, so commands get the server's `PATH`.",
    ),
    Difference(
        "A command that awaits approval",
        "Starts with `source: agent` and no `processId`.",
        "Starts like any other, so the UI's `/ps` lists it.",
    ),
]

THREADS = [
    Difference(
        "Resume after a restart", "The sandbox falls back to the default.", "Settings are kept."
    ),
    Difference(
        "Compaction or review during a turn",
        "Interrupts that turn.",
        "Interrupts it too. A failure is reported inside the new turn, as the UI exits on an error"
        " reply.",
    ),
    Difference(
        "Context",
        "Instructions and environment are stored in the history.",
        "Each change adds a note there, so an edit to AGENTS.md applies to the next turn.",
    ),
    Difference(
        "`thread/list` with no `modelProviders`",
        "Lists the current provider's threads.",
        "Lists those of all providers.",
    ),
    Difference(
        "`thread/prepareApprovedPlan`",
        "The prompt points to the plan's file.",
        "The prompt holds the plan, so `attachmentPath` is not needed.",
    ),
    Difference("Fork", "Copies the parent's name.", "Has no name."),
    Difference(
        "`thread.path`",
        "Names a rollout file.",
        "Names a [marker](threads.md#a-threads-path), which holds no history.",
    ),
]

_GOAL = "thread/goal/updated"
_GOALS_ITEM = "+functionCallOutput -functionCallOutput"

QUEUE_AND_GOALS = [
    Difference(
        "A repeated client id",
        "Is queued again.",
        "Gives the [first entry](goals.md#the-queue), also after that has run.",
    ),
    Difference(
        "An entry's `responsesapiClientMetadata`", "Is kept.", "Is ignored, as in `turn/start`."
    ),
    Difference(
        "After an interrupt",
        "Even an empty queue is paused. A resume after a restart goes on with the goal.",
        "Only what waited is paused, and a resume ends no pause.",
    ),
    Difference(
        "A goal's turn",
        "Starts with no item. The model gets the objective as the output of no call.",
        "Starts with a `functionCallOutput`. The model gets a message, which every API takes.",
        edits={"(failed )?goal": ("turn/started", f"turn/started {_GOALS_ITEM}")},
    ),
    Difference(
        "A goal's progress",
        "Is sent after tool calls and at a turn's end. Only the last turn is unread.",
        "Is sent after each request and at a turn's end. Each answer is unread.",
        edits={"goal": (f"{_GOAL} S:idle", f"{_GOAL} {_READ} S:idle")},
    ),
    Difference(
        "A goal's failed turn",
        "The status comes before the `error`, and the turn is unread.",
        "The `error` comes first. The goal has its words as `statusReason`.",
        edits={"failed goal": (f"S:systemError error {_READ}", "error S:systemError")},
    ),
    Difference(
        "A model that only talks",
        "Gets turns without end.",
        "Three turns in a row with no tool call block the goal.",
    ),
    Difference(
        "A spent budget", "The model is told.", "It is told, and must answer without tools."
    ),
    Difference(
        "The goal's tools",
        "Are in every request.",
        "Come with a goal. `create_goal` needs `features.goals = true`.",
    ),
]

SUBAGENTS = [
    Difference(
        "The tools",
        "Five in a namespace, or a second set for newer OpenAI models.",
        "The same five as [plain functions](subagents.md#the-tools), for every model. Four of them"
        " come with the first sub-agent. Only `message` is listed, and `items` must be text.",
    ),
    Difference("Providers", "A sub-agent has its parent's.", "A spawn or a role may name another."),
    Difference(
        "Stopping a parent", "Its sub-agents go on.", "All stop, and its own turn completes last."
    ),
    Difference(
        "A seventh sub-agent",
        "Is refused while six are open, even finished ones.",
        "Waits as `pendingInit` while six work.",
    ),
    Difference(
        "A wait",
        "Ends with the first target, or after 30 s.",
        "Ends with the first, or with all if asked, or after 10 minutes.",
    ),
    Difference(
        "A finished sub-agent",
        "Its answer also reaches the parent's model as a user message.",
        "A parent that did not wait gets a note. The answer comes only as a tool's output.",
    ),
    Difference(
        "A sub-agent's answer",
        "Leaves its read state as it is.",
        "Is unread, as in any thread.",
        edits={"(spawn|input): child": ("-agentMessage", f"-agentMessage {_READ}")},
    ),
    Difference(
        "`resume_agent`",
        "Gives `pendingInit`.",
        "Gives how its last turn ended. The other tools reopen a closed sub-agent by themselves.",
        edits={"reopen: calls": ("pendingInit=None", "completed=found")},
    ),
    Difference("An unknown role", "The item never completes.", "The item fails."),
    Difference(
        "Edits",
        "All sub-agents share the parent's folder.",
        "Each may have a [worktree](subagents.md#worktrees), whose changes come as a `fileChange`.",
    ),
]

FAILURES = [
    Difference(
        "Error codes",
        "Nearly all are -32600.",
        "JSON-RPC's own codes where it has one, and always `data.reason`.",
    ),
    Difference(
        "Replies",
        "None for malformed JSON, and some are lost in a burst.",
        "Every request gets exactly one.",
    ),
    Difference(
        "Overload", "The SDK's retry helper does not recognise it.", "The helper retries it."
    ),
    Difference(
        "Provider errors",
        "Gives up on 429, retries 401, and retries a refused connection without end.",
        "Backs off on 429 and 5xx, fails 401 at once, bounds all retries, and passes on the"
        " provider's message.",
    ),
    Difference(
        "Wire APIs",
        "Responses only, and a custom provider lists OpenAI's models.",
        "Responses, Chat Completions and Anthropic Messages. A provider lists its own models.",
    ),
]

BY_SUBJECT = {
    "Events": EVENTS,
    "Commands": COMMANDS,
    "Threads": THREADS,
    "The queue and goals": QUEUE_AND_GOALS,
    "Sub-agents": SUBAGENTS,
    "Failures": FAILURES,
}
_ALL = [difference for subject in BY_SUBJECT.values() for difference in subject]


def comparable(outline):
    ignored = {event for difference in _ALL for event in difference.ignored}
    events = " ".join(event for event in outline if event not in ignored)
    # How often in a row the reference reports a goal depends on its timing.
    return re.sub(f"( {_GOAL})+", f" {_GOAL}", events)


def expected_of_turngate(flow, reference_outline):
    events = comparable(reference_outline)
    for difference in _ALL:
        for flows, (old, new) in difference.edits.items():
            if re.fullmatch(flows, flow):
                events = re.sub(old, new, events)
    return events
