"""`model/list`."""

import logging

from turngate.methods.services import Call
from turngate.protocol.errors import invalid_cursor
from turngate.protocol.models import Model, ModelListParams, ModelListResult, ReasoningEffortOption
from turngate.providers.catalog import BUNDLED, KnownModel
from turngate.providers.model import ProviderError
from turngate.rpc.registry import Registry

log = logging.getLogger(__name__)
family = Registry()
_EFFORTS = {
    "low": "Thinks briefly and answers soonest",
    "medium": "Thinks enough for most work",
    "high": "Thinks hard problems through",
    "xhigh": "Thinks longer still",
    "max": "Thinks as long as it can",
}


@family.method("model/list")
async def list_models(call: Call, params: ModelListParams) -> ModelListResult:
    config, providers = await call.services.config.load(), call.services.providers
    default_provider = await providers.default_provider(config)
    provider_id = params.model_provider or default_provider
    served_by = f"Served by {config.provider(provider_id).name or provider_id}."
    chosen = config.settings.model if provider_id == default_provider else None
    known = {each.id: each for each in BUNDLED.get(provider_id, ())}
    ids = list(known)
    if not ids and not chosen:
        try:
            ids = await providers.listed(config, provider_id)
        except ProviderError as error:  # the official UI exits if this method fails
            log.warning("cannot list the models of %s: %s", provider_id, error)
    if chosen and chosen not in ids:
        ids.insert(0, chosen)
    start = ids.index(params.cursor) if params.cursor in ids else 0
    if params.cursor and params.cursor not in ids:
        raise invalid_cursor(params.cursor)
    end = len(ids) if params.limit is None else start + max(params.limit, 1)
    page = [known.get(each) or KnownModel(each, each, served_by) for each in ids[start:end]]
    data = [_describe(each, is_default=each.id == (chosen or ids[0])) for each in page]
    return ModelListResult(data, ids[end] if end < len(ids) else None)


def _describe(model: KnownModel, is_default: bool) -> Model:
    efforts = [ReasoningEffortOption(effort, _EFFORTS[effort]) for effort in model.efforts]
    return Model(
        model.id, model.id, model.name, model.description, efforts, model.default_effort, is_default
    )
