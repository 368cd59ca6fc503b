"""The kinds of turn. Code asks a profile what applies, and never which kind it is."""

import msgspec
from msgspec.structs import replace

from turngate.config.model_keys import split_model, written_for
from turngate.config.resolved import Config
from turngate.threads.settings import Settings


class Profile(msgspec.Struct, frozen=True):
    """What a kind of turn may do, and what the agent is given for it."""

    name: str
    """The kind of turn, as errors and telemetry show it."""
    steerable: bool = True
    read_only: bool = False
    sees_earlier_turns: bool = True
    has_outside_tools: bool = True
    """Whether the model can turn to the user, the client's tools and MCP servers."""
    runs_stop_hooks: bool = True
    uses_review_model: bool = False
    reports_findings: bool = False
    """Whether the answer is JSON that clients get written out, so that no message can stream."""
    notes_interruption: bool = True
    """Whether the model is told, in its next turn, that this one was interrupted."""
    pursues_goal: bool = False
    """Whether its outcome decides if the thread's goal and its queue go on."""
    goes_on: bool = True
    """Whether another process can go on with it."""

    def settings(self, of_thread: Settings) -> Settings:
        """The settings of such a turn. `TurnContext.policy` narrows its sandbox."""
        if not self.read_only:
            return of_thread
        return replace(of_thread, mode="default", mode_instructions=None)

    def model(self, settings: Settings, config: Config) -> str:
        """The name of the turn's model. `review_model` counts only on its own provider."""
        review_model = config.settings.review_model
        if not (review_model and self.uses_review_model):
            return settings.model
        owner = written_for(config, "review_model") or config.settings.model_provider or "openai"
        is_here = owner == settings.model_provider
        return split_model(config, review_model)[0] if is_here else settings.model


PROMPT = Profile("prompt", pursues_goal=True)
SHELL = Profile("shell", goes_on=False)
COMPACTION = Profile("compact", steerable=False, notes_interruption=False)
REVIEW = Profile(
    "review",
    steerable=False,
    read_only=True,
    sees_earlier_turns=False,
    has_outside_tools=False,
    runs_stop_hooks=False,
    uses_review_model=True,
    reports_findings=True,
)
PROFILES = {each.name: each for each in (PROMPT, SHELL, COMPACTION, REVIEW)}
