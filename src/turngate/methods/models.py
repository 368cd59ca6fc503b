"""`model/list` and `modelProvider/list`: the providers that are set up, and their models."""

import asyncio
from collections import Counter

from turngate.config.resolved import Config
from turngate.methods.paging import page_of
from turngate.methods.request import Request, load_config
from turngate.protocol import models as wire
from turngate.protocol.wire import Json, Params
from turngate.providers import known
from turngate.providers.catalog import Strategy
from turngate.providers.choice import configured_model, unowned_model
from turngate.providers.known import KnownModel
from turngate.rpc.registry import Registry

family = Registry()


@family.method("model/list", access="users")
async def list_models(request: Request, params: wire.ModelListParams) -> wire.ModelListResult:
    """List the default provider's models, and then each other's as `name@provider`."""
    config = await load_config(request)
    ready = await request.services.providers.ready(config)
    provider_ids = ready
    if params.model_provider:
        # The UI names its thread's provider, but its menu is also the way to another.
        others = ready if request.connection.is_terminal_ui else []
        provider_ids = list(dict.fromkeys([params.model_provider, *others]))
    # Later pages stay with the lists that the first one came from.
    strategy: Strategy = "offline" if params.cursor else "onlineUnlessCached"
    catalog = request.services.models
    found = await asyncio.gather(*(catalog.models(config, each, strategy) for each in provider_ids))
    unlisted = unowned_model(config)
    if any(model.id == unlisted for models in found for model in models):
        unlisted = None
    lists = [
        _with_chosen(request, config, each, models, unlisted=unlisted if each == ready[0] else None)
        for each, models in zip(provider_ids, found, strict=True)
    ]
    served_by = Counter(model.id for models, _ in lists for model in models)
    data = []
    for provider_id, (models, chosen) in zip(provider_ids, lists, strict=True):
        is_first = provider_id == provider_ids[0]
        provider_name = config.provider(provider_id).name
        for model in models:
            if model.hidden and not params.include_hidden and model.id != chosen:
                continue
            # A name that two providers serve would leave a thread where it is.
            is_plain = is_first and served_by[model.id] == 1
            suffix = "" if is_plain else f"@{provider_id}"
            is_default = is_first and model.id == chosen
            data.append(_describe(model, suffix, provider_name, is_default=is_default))
    return wire.ModelListResult(*page_of(data, lambda each: each.id, params))


@family.method("modelProvider/list", access="users")
async def list_providers(request: Request, params: Params) -> wire.ProviderListResult:
    config = await load_config(request)
    ready = await request.services.providers.ready(config)
    gateway: Json = {
        "type": "customGateway",
        "auth": {"mode": "externallyConfigured", "envKey": None},
    }
    data = [
        wire.ListedProvider(
            each, config.provider(each).name, {"type": "openai"} if each == "openai" else gateway
        )
        for each in ready
    ]
    return wire.ProviderListResult(data, default_provider_id=ready[0])


def _with_chosen(
    request: Request,
    config: Config,
    provider_id: str,
    found: list[KnownModel],
    *,
    unlisted: str | None,
) -> tuple[list[KnownModel], str | None]:
    """A provider's models, and the one that a new thread on it gets. That is always among them.

    `unlisted` is a configured name that goes to this provider because none lists it.
    """
    bundled = request.services.providers.state(config, provider_id).bundled
    chosen = configured_model(config, provider_id) or unlisted
    chosen = chosen or next((each.id for each in found if each.id == config.settings.model), None)
    chosen = chosen or next((each.id for each in (*bundled, *found) if not each.hidden), None)
    if not chosen or any(each.id == chosen for each in found):
        return found, chosen
    described = (each for each in bundled if each.id == chosen)
    return [next(described, known.completed(KnownModel(chosen))), *found], chosen


def _describe(
    model: KnownModel, suffix: str, provider_name: str, *, is_default: bool
) -> wire.ListedModel:
    offered = {model.default_effort, *(model.efforts or known.TO_HIGH)}
    efforts = [
        wire.ReasoningEffortOption(effort, description)
        for effort, description in known.EFFORTS.items()
        if effort in offered
    ]
    name = model.name or model.id
    return wire.ListedModel(
        id=model.id + suffix,
        model=model.id + suffix,
        display_name=f"{name} ({provider_name})" if suffix else name,
        description=model.description or f"Served by {provider_name}.",
        supported_reasoning_efforts=efforts,
        default_reasoning_effort=model.default_effort,
        is_default=is_default,
        hidden=model.hidden,
    )
