"""The one place that decides whether to ask about an action, whom, and what their answer means.

Nothing is approved by silence, by an error, or by an answer that makes no sense.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable
from typing import Literal, Protocol, TypeVar

import msgspec

from turngate.protocol import questions
from turngate.protocol.items import Action
from turngate.protocol.policy import ApprovalPolicy, Granular
from turngate.protocol.wire import Json, ServerRequest, new_id, now_ms
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.progress import CallState
from turngate.threads.thread import Thread
from turngate.turns.denials import Denials
from turngate.turns.errors import ToolError
from turngate.turns.questions import ask
from turngate.turns.telemetry import TurnTelemetry

T = TypeVar("T")
_REVIEWS_EVERY_ACTION = "reviews every action"
Switch = Literal["sandbox_approval", "rules", "mcp_elicitations", "request_permissions"]
"""The switch of a granular policy that allows asking about a kind of action."""


def may_ask(policy: ApprovalPolicy, switch: Switch) -> bool:
    if isinstance(policy, Granular):
        return bool(getattr(policy.granular, switch))
    return policy != "never"


class Ask(Protocol):
    """Asks the user about one action, and gives their answer if it makes sense."""

    async def __call__(self, request: ServerRequest, answer: type[T]) -> T | None: ...


class ApprovalSpec(msgspec.Struct, frozen=True, kw_only=True):
    """An action that needs approval, in the forms that the user and the reviewer get to see."""

    request: questions.ApprovalRequest
    action: Json
    """The action as the automatic reviewer and its notifications describe it."""
    switch: Switch
    keys: frozenset[Hashable] = frozenset()
    """What `acceptForSession` approves from then on."""
    item: Action | None = None
    """The item to mark as declined if the action is."""
    ask: Callable[[Ask], Awaitable[questions.ApprovalAnswer | None]] | None = None
    """Asks the user in place of `request`, if clients know another request for this action."""
    allow_prefix: Callable[[list[str]], Awaitable[None]] | None = None
    """Saves the rule, if the user allows a command's first words for good."""
    save_host_rule: Callable[[str], Awaitable[None]] | None = None
    """Saves the rule, if the user says `allow` or `deny` to a host for good."""
    instead: str | None = None
    """A way that needs no approval. The model hears of it unless the action itself was refused."""
    effect: object = None
    """All that it would do, as JSON, unless `action` says exactly that."""
    is_inside_sandbox: bool = False
    """Whether it needs approval only because every action does."""
    needs_process: bool = False
    """Whether it concerns a running command, so that its question ends with the server."""
    is_approved_retry: bool = False
    """Whether the automatic reviewer denied it before, and the user then approved it."""

    def fingerprint(self) -> bytes:
        """What a retry must share with a denied action, for the user's approval to hold."""
        facts = msgspec.json.encode([self.switch, self.effect or self.action], order="sorted")
        return hashlib.sha256(facts).digest()


Hook = Callable[[], Awaitable[bool]]
"""Tells whether the user's hooks approve, and raises `ToolError` if one refuses."""
Reviewer = Callable[[ApprovalSpec], Awaitable[questions.AutoReview]]


class _UnansweredError(ToolError):
    """The action is refused, but nobody has declined it."""


def _not_done(why: str, spec: ApprovalSpec) -> str:
    """What the model is told of an action that nobody has judged."""
    instead = spec.instead or "Go on without it, or tell the user what you need."
    return f"Not done: it needs approval, and {why}. {instead}"


class Approvals:
    """Gets one turn's actions approved.

    The policy may rule out asking. Otherwise the first of these decides: an approval for the
    session, a hook, and then the automatic reviewer or the user.
    """

    def __init__(
        self,
        thread: Thread,
        turn: ActiveTurn,
        *,
        approved: set[Hashable],
        denials: Denials,
        telemetry: TurnTelemetry,
    ) -> None:
        self._thread = thread
        self._turn = turn
        self._approved = approved
        self._denials = denials
        self._telemetry = telemetry
        self._reviews_every_action = bool(turn.progress.kept(_REVIEWS_EVERY_ACTION, bool))

    @property
    def asks_inside_sandbox(self) -> bool:
        """Whether actions that the sandbox allows need approval too, but for plain reads."""
        return self._reviews_every_action or self._turn.settings.approval_policy == "untrusted"

    def review_every_action(self) -> None:
        """Have the automatic reviewer judge what the sandbox allows, for the rest of the turn."""
        self._reviews_every_action = self._turn.settings.approval_policy != "untrusted"
        self._turn.progress.keep(_REVIEWS_EVERY_ACTION, self._reviews_every_action)

    @property
    def never_asks(self) -> bool:
        return self._turn.settings.approval_policy == "never"

    def has_approved(self, key: Hashable) -> bool:
        """Whether the user has approved this for the session."""
        return key in self._approved

    async def require(
        self,
        spec: ApprovalSpec,
        call: CallState,
        *,
        hook: Hook | None = None,
        reviewer: Reviewer | None = None,
    ) -> None:
        """Return if the action may go ahead, and raise `ToolError` if not."""
        decision = "denied"
        try:
            await self._decide(spec, call, hook, reviewer)
            decision = "approved"
        except (ToolError, asyncio.CancelledError) as error:
            if spec.item and not isinstance(error, _UnansweredError):
                spec.item.status = "declined"
            raise
        finally:
            if not self._turn.is_suspended:
                self._telemetry.decided(spec.request.item_id, decision)

    async def _decide(
        self, spec: ApprovalSpec, call: CallState, hook: Hook | None, reviewer: Reviewer | None
    ) -> None:
        settings = self._turn.settings
        if self._reviews_every_action and reviewer and spec.is_inside_sandbox:
            await self._review(spec, reviewer)
            return
        if not may_ask(settings.approval_policy, spec.switch):
            refusal = _not_done("the approval policy rules out asking", spec)
            need = f"\nWhy it needs approval: {spec.request.reason}" if spec.request.reason else ""
            raise ToolError(refusal + need)
        if (spec.keys and spec.keys <= self._approved) or (hook and await hook()):
            return
        if settings.approvals_reviewer == "user":
            await self._ask_user(spec, None if spec.needs_process else call)
        elif reviewer:
            await self._review(spec, reviewer)
        else:
            raise ToolError(_not_done("no automatic reviewer can judge it", spec))

    async def _answer(
        self, spec: ApprovalSpec, call: CallState | None
    ) -> questions.ApprovalAnswer | None:
        """The user's answer. It raises `ToolError` for a decision that they were not offered."""

        async def ask_about_it(request: ServerRequest, answer: type[T]) -> T | None:
            effect = spec.fingerprint()
            return await ask(
                self._thread, request, answer, "waitingOnApproval", call=call, effect=effect
            )

        if spec.ask:
            return await spec.ask(ask_about_it)
        answer = await ask_about_it(spec.request, questions.ApprovalAnswer)
        offered = getattr(spec.request, "available_decisions", None)
        if answer and not questions.is_permitted(answer.decision, offered):
            raise ToolError(_not_done("the client's decision was none of those offered", spec))
        return answer

    async def _ask_user(self, spec: ApprovalSpec, call: CallState | None) -> None:
        answer = await self._answer(spec, call)
        match answer and answer.decision:
            case "accept":
                pass
            case "acceptForSession":
                self._approved |= spec.keys
            case questions.AmendingDecision(questions.RuleAmendment([_, *_] as prefix)):
                if spec.allow_prefix:
                    await spec.allow_prefix(prefix)
            case questions.AmendingDecision(_, questions.HostRuleAmendment(rule)) if (
                rule and spec.save_host_rule
            ):
                await spec.save_host_rule(rule.action)
                if rule.action == "deny":
                    raise ToolError("The user has denied this host for good.")
            case None:
                raise _UnansweredError(_not_done("the client gave no valid answer", spec))
            case "decline" if answer and answer.unattended:
                raise ToolError(_not_done("nobody could be asked, as this run is unattended", spec))
            case decision:
                if decision == "cancel":
                    self._turn.interrupt()
                raise ToolError(
                    "The user declined this. Go on without it, or ask them what they would prefer."
                )

    async def _review(self, spec: ApprovalSpec, reviewer: Reviewer) -> None:
        thread = self._thread
        await thread.log.commit()  # a review takes long, and a crash must not lose its call
        subject: Json = {
            "thread_id": thread.id,
            "turn_id": self._turn.id,
            "review_id": new_id(),
            "target_item_id": spec.request.item_id,
            "action": spec.action,
            "started_at_ms": now_ms(),
        }
        review = questions.AutoReview("inProgress")
        thread.notify(questions.AutoReviewStarted(**subject, review=review))
        review = questions.AutoReview("aborted")
        fingerprint = spec.fingerprint()
        is_retry = self._denials.use_approval(fingerprint)
        try:
            review = await reviewer(msgspec.structs.replace(spec, is_approved_retry=is_retry))
        finally:
            thread.notify(
                questions.AutoReviewCompleted(**subject, review=review, completed_at_ms=now_ms())
            )
        if review.status != "approved":
            self._denials.add(subject["review_id"], spec.action, fingerprint)
            refusal = f"The automatic review did not approve this: {review.rationale}"
            thread.notify(questions.GuardianWarning(thread.id, refusal))
            raise ToolError(f"{refusal} Find a safer way, or ask the user.")
