"""Chooses a thread's provider and model, so that no name goes to the wrong provider."""

import asyncio
import contextlib
import time
from typing import TYPE_CHECKING, NamedTuple

from turngate.config import model_keys
from turngate.config.providers import COMMAND_LINE
from turngate.config.vendors import VENDORS, maker_of, vendor_at
from turngate.protocol.errors import RpcError
from turngate.protocol.wire import Json
from turngate.providers.listing import Listing
from turngate.providers.model import HOST_ID, ProviderError
from turngate.providers.pool import Providers
from turngate.providers.state import ProviderState
from turngate.regex import lazy_regex

if TYPE_CHECKING:
    from turngate.config.resolved import Config

_LIST_SECONDS = 2
_PROVIDER_SUFFIX = lazy_regex(r".@(?!(?:default|latest)$)([a-zA-Z_-]+)$")
"""An ending that was meant as `@provider`, unlike Vertex's versions and LM Studio's `@q4_k_m`."""


class Choice(NamedTuple):
    """A model, by the name that its provider knows."""

    provider_id: str
    model: str


async def choose(
    providers: Providers, config: "Config", provider_id: str | None = None, model: str | None = None
) -> Choice:
    """The provider and the model of a new thread, with what the request leaves open filled in."""
    default = await providers.default_provider(config)
    pinned = bool(provider_id) or model_keys.is_from_flags(config, "model_provider")
    provider_id = provider_id or default
    config.provider(provider_id)  # refuses an unknown id
    if model:
        return await route(providers, config, provider_id, model, pinned=provider_id != default)
    is_wanted = provider_id == default and (_is_asked_for(config) or unowned_model(config))
    if config.settings.model and (is_wanted or configured_model(config, provider_id)):
        return await route(providers, config, provider_id, config.settings.model, pinned=pinned)
    return Choice(provider_id, await _own_model(providers, config, provider_id))


def replacement_notice(config: "Config", choice: Choice) -> str | None:
    """What to tell a user whose `model` is not the one that `choose` gave."""
    written = config.settings.model
    if not written or model_keys.split_model(config, written)[0] == choice.model:
        return None
    return (
        f"`model` names {written}, which is not a model of {choice.provider_id},"
        f" so {choice.model} is used"
    )


async def route(
    providers: Providers, config: "Config", current: str, model: str, *, pinned: bool = False
) -> Choice:
    """Whose model a name is, for a thread on `current`. Only `name@provider` moves a `pinned` one.

    Raises if the name is plainly another provider's, and the thread may not go there unasked.
    """
    name, qualifier = model_keys.split_model(config, model)
    if qualifier:
        config.provider(qualifier)
        return Choice(qualifier, name)
    if _is_hosted(config, current) and (misspelled := _PROVIDER_SUFFIX.search(model)):
        config.provider(misspelled[1])  # raises, and names the providers that there are
    stay = Choice(current, model)
    if current == HOST_ID or model == configured_model(config, current):
        return stay
    default = await providers.default_provider(config)
    maker = maker_of(model)
    is_foreign = bool(maker) and not _is_gateway(providers, config, current)
    others = [] if pinned else [each for each in await providers.ready(config) if each != current]
    if not (is_foreign or others) or await _offers(providers, config, stay):
        return stay
    listing = providers.state(config, current).listing
    if not is_foreign and not (listing and listing.models and not listing.takes_any_name):
        others = [each for each in others if each == default]  # for all we know, it serves the name
    offers = (_offers(providers, config, Choice(each, model)) for each in others)
    offered = await asyncio.gather(*offers)
    owner = next((each for each, has in zip(others, offered, strict=True) if has), None)
    if not owner and default in others and model == unowned_model(config):
        owner = default
    if owner and (owner == default or owner not in VENDORS or _is_hosted(config, current)):
        return Choice(owner, model)
    # A key in the environment is no consent to take a conversation off the user's own server.
    if owner := owner or (maker if is_foreign else None):
        key = "" if await providers.is_set_up(config, owner) else _key_advice(owner)
        raise RpcError(
            f"`{model}` is a model of the provider `{owner}`, and `{current}` does not list it."
            f" Write `{model}@{owner}`{key}, or `{model}@{current}` to send it there anyway.",
            "modelOfAnotherProvider",
        )
    return stay


async def may_hand_over(providers: Providers, config: "Config", current: str, other: str) -> bool:
    """Whether a model on `current` may send work to another provider, without the user's word.

    A key in the environment is no consent to take a conversation off the user's own server.
    """
    if other == current:
        return True
    default, *others = await providers.ready(config)
    is_written = other in config.settings.model_providers
    return other == default or (other in others and (is_written or _is_hosted(config, current)))


def configured_model(config: "Config", provider_id: str) -> str | None:
    """The name in `model`, if it was written for this provider."""
    if config.settings.model and _owner_of_model(config) == provider_id:
        return model_keys.split_model(config, config.settings.model)[0]
    return None


def unowned_model(config: "Config") -> str | None:
    """The name in `model`, if only the providers' lists can tell whose it is."""
    return None if _owner_of_model(config) else config.settings.model


async def problem(providers: Providers, config: "Config") -> str | None:
    """Why no model is set up, if none is."""
    try:
        choice = await choose(providers, config)
        await (await providers.auth(config, choice.provider_id).for_request()).token()
    except (RpcError, ProviderError) as error:
        return str(error)
    return None


async def without_foreign_keys(providers: Providers, config: "Config") -> Json:
    """The configuration's table less the files' keys for a provider that is not the default.

    Clients send what they read back as their own choice.
    """
    owners = {
        key: owner
        for key in ("model", *model_keys.PROVIDERS_OWN_KEYS)
        if key in config.table
        and (owner := model_keys.written_for(config, key))
        and not model_keys.is_from_flags(config, key)
    }
    default = await providers.default_provider(config) if owners else None
    return {
        key: value for key, value in config.table.items() if owners.get(key, default) == default
    }


async def name_to_save(providers: Providers, config: "Config", model: str) -> str:
    """What to write as `model`, so that the next start takes it to the same provider."""
    provider_id, name = await route(
        providers, config, await providers.default_provider(config), model
    )
    if provider_id == COMMAND_LINE:
        return f"{name}@{provider_id}"
    if model_keys.is_from_flags(config, "model_providers", provider_id):
        return name  # the next start may not know that id
    in_files = not model_keys.is_from_flags(config, "model_provider")
    is_plain = in_files and provider_id == (config.settings.model_provider or "openai")
    return name if is_plain else f"{name}@{provider_id}"


async def _own_model(providers: Providers, config: "Config", provider_id: str) -> str:
    """The model of a provider for which none is chosen: `model` if it has that, or its default."""
    state = providers.state(config, provider_id)
    written = config.settings.model
    if written and (maker := maker_of(written)):
        # Whoever moves OpenAI to a gateway may name any maker's model, unless they then switch.
        is_moved = provider_id == "openai" and _is_gateway(providers, config, provider_id)
        is_default = provider_id == await providers.default_provider(config)
        has_switched = not (is_default and model_keys.model_outranks_provider(config))
        if maker == state.vendor_id or (is_moved and not has_switched):
            return written
    if vendor_at(state.auth.provider.base_url) and state.bundled:
        return state.bundled[0].id
    cause = "it lists none"
    if state.bundled:
        await _listing(providers, state)  # a gateway or a self-hosted server stands in its place
    else:
        try:
            # A local server's list follows what is loaded, so the cached one is the last resort.
            await providers.fetch_listing(state)
        except ProviderError as error:
            cause = str(error)
    if written and state.listing and state.listing.find(written):
        return written
    for model in state.bundled or (state.listing and state.listing.models) or ():
        if not model.hidden:
            return model.id
    raise RpcError(
        f"No model is chosen for provider `{provider_id}` ({cause})."
        " Set `model` beside `model_provider`, or pass -m.",
        "noModel",
    )


async def _offers(providers: Providers, config: "Config", choice: Choice) -> bool:
    """Whether a model is a provider's own, by its name, the configuration or its list."""
    state = providers.state(config, choice.provider_id)
    bundled = (each.id for each in state.bundled)
    configured = configured_model(config, choice.provider_id)
    is_its_make = state.vendor_id and maker_of(choice.model) == state.vendor_id
    if is_its_make or choice.model in (configured, *bundled):
        return True
    listing = await _listing(providers, state)
    return bool(listing and listing.find(choice.model))


async def _listing(providers: Providers, state: ProviderState) -> Listing | None:
    """A provider's list, if it is known or can be had in a moment."""
    if not state.listing and time.monotonic() >= state.list_again_at:
        with contextlib.suppress(ProviderError, TimeoutError):
            async with asyncio.timeout(_LIST_SECONDS):
                await providers.fetch_listing(state)
    return state.listing


def _owner_of_model(config: "Config") -> str | None:
    """The provider of `model`, if its name or the settings tell."""
    return model_keys.written_for(config, "model") or model_keys.named_provider(config)


def _is_asked_for(config: "Config") -> bool:
    """Whether a flag sets `model`, which is then met or refused but never replaced."""
    return model_keys.is_from_flags(config, "model") and model_keys.model_outranks_provider(config)


def _is_gateway(providers: Providers, config: "Config", provider_id: str) -> bool:
    """Whether a provider may serve any maker's models under their own names."""
    if provider_id == "openai":
        return not vendor_at(providers.auth(config, provider_id).provider.base_url)
    return not providers.state(config, provider_id).vendor_id


def _is_hosted(config: "Config", provider_id: str) -> bool:
    """Whether a provider is a built-in one that does not run on the user's machines."""
    return model_keys.is_built_in(config, provider_id) and not VENDORS[provider_id].is_local


def _key_advice(vendor_id: str) -> str:
    return f" and set {VENDORS[vendor_id].key_variables[0]}"
