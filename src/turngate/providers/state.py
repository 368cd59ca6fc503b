"""What a server keeps of one provider: its credential, and what it has learned of its models."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from turngate.config import model_keys
from turngate.config.vendors import VENDORS
from turngate.protocol.wire import Json
from turngate.providers.auth import ProviderAuth
from turngate.providers.facts import ModelFacts
from turngate.providers.known import BUNDLED, KnownModel, completed
from turngate.providers.listing import Listing, server_kind

if TYPE_CHECKING:
    from turngate.config.resolved import Config


class ProviderState:
    """One provider under one user's settings, with what its lists and its answers have shown."""

    def __init__(self, auth: ProviderAuth, vendor_id: str | None) -> None:
        self.auth = auth
        self.vendor_id = vendor_id
        """The vendor whose models it serves, by its host or as a built-in provider."""
        self.listing: Listing | None = None
        self.list_again_at = 0.0
        """Until when nobody waits for its list, after a failure that is likely to last."""
        self.served: dict[str, ModelFacts] = {}
        """What a self-hosted server said of each model when it was last asked."""
        self.stated_windows: dict[str, int] = {}
        """The window of each model for which a refusal or a token count has shown one."""
        self.published_windows: dict[str, int] = {}
        """The window that its maker gives each model of which nothing else tells one."""
        self.refused_fields: dict[tuple[str, str | None], frozenset[str]] = {}
        """The optional fields that the provider has refused, by model and effort."""
        self.refused_schemas: dict[str, Json] = {}
        """The last output schema that the provider has refused, by model."""
        self.largest_accepted: dict[str, int] = {}
        """The most input tokens that each model has taken in one request."""

    @property
    def bundled(self) -> tuple[KnownModel, ...]:
        """Its vendor's main models, unless a variable has moved it to a self-hosted server."""
        kind = server_kind(self.listing, None)
        return () if kind and kind.is_certain else BUNDLED.get(self.vendor_id or "", ())

    def note_served(self, model: str, facts: ModelFacts) -> None:
        if facts != self.served.get(model, facts):  # restarted with other settings
            self.stated_windows.pop(model, None)
        self.served[model] = facts

    def facts(self, config: "Config", provider_id: str, model: str) -> ModelFacts:
        """What is known of a model so far, with the window that the settings give it."""
        facts, is_reported = self._unconfigured_facts(model)
        key = "model_context_window"
        configured = config.settings.model_context_window
        if not configured or not model_keys.applies(config, key, provider_id, model, unbound=True):
            return facts
        if is_reported and facts.window and facts.window <= configured:
            return facts
        return replace(facts, window=configured, window_advice=f"Raise or remove `{key}`.")

    def _unconfigured_facts(self, model: str) -> tuple[ModelFacts, bool]:
        """The facts, and whether their window is the server's own figure rather than our guess."""
        listed = KnownModel(model)
        if listing := self.listing:
            only = listing.models[0] if listing.models and listing.takes_any_name else None
            listed = only or listing.find(model) or listed
        described = completed(listed)
        served = self.served.get(model)
        # ChatGPT lists the window that Codex starts with, which a user may raise.
        listed_limit = None if self.auth.chatgpt_url else listed.context_window
        limit = (served and served.window) or listed_limit
        reported = min(filter(None, (limit, self.stated_windows.get(model))), default=None)
        # A self-hosted server seldom runs a model with the window of its maker.
        guessed = None if served else described.context_window or self.published_windows.get(model)
        facts = replace(
            served or ModelFacts(passes_tools=listed.takes_tools),
            window=reported or guessed,
            efforts=(served.efforts if served else ()) or described.efforts,
            default_effort=described.default_effort,
            max_tools=VENDORS[self.vendor_id].max_tools if self.vendor_id else None,
        )
        return facts, bool(reported)
