"""Whether a model may use its provider's web search, from Codex's keys and the requirements."""

from typing import Literal, get_args

from msgspec import Struct, field

SearchMode = Literal["disabled", "cached", "indexed", "live"]
SEARCH_MODES: tuple[SearchMode, ...] = get_args(SearchMode)
"""Narrowest first."""


class SearchLocation(Struct, frozen=True, omit_defaults=True):
    """Roughly where the user is, for local results."""

    country: str | None = None
    region: str | None = None
    city: str | None = None
    timezone: str | None = None


class SearchOptions(Struct, frozen=True):
    """The `[tools.web_search]` table, which shapes searches and turns none on."""

    allowed_domains: list[str] | None = None
    context_size: Literal["low", "medium", "high"] | None = None
    location: SearchLocation | None = None


class _Tools(Struct, frozen=True):
    """The part of `[tools]` that is about searches."""

    web_search: SearchOptions = field(default_factory=SearchOptions)


class _Features(Struct, frozen=True):
    """The older switches, which count only where `web_search` is not set."""

    web_search_cached: bool = False
    web_search_request: bool | None = None
    web_search: bool = False
    """An earlier name of `web_search_request`."""


class SearchSettings(Struct, frozen=True):
    """The keys that ask for web search, as TOML names them."""

    web_search: SearchMode | None = None
    features: _Features = field(default_factory=_Features)
    tools: _Tools = field(default_factory=_Tools)

    @property
    def asked(self) -> SearchMode:
        """The mode that the user wants. Searches are billed, so unasked there are none."""
        older = self.features
        is_live = older.web_search if older.web_search_request is None else older.web_search_request
        if self.web_search or older.web_search_cached:
            return self.web_search or "cached"
        return "live" if is_live else "disabled"

    def mode(self, allowed: list[SearchMode] | None) -> SearchMode:
        """The widest of the allowed modes that goes no further than the user has asked."""
        modes = SEARCH_MODES[: SEARCH_MODES.index(self.asked) + 1]
        return next((m for m in reversed(modes) if allowed is None or m in allowed), "disabled")
