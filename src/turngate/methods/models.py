"""`model/list`: the models that a provider offers."""

from turngate.methods.request import Request
from turngate.protocol.errors import invalid_cursor
from turngate.protocol.models import (
    ListedModel,
    ModelListParams,
    ModelListResult,
    ReasoningEffortOption,
)
from turngate.providers.known import BUNDLED, EFFORTS, KnownModel
from turngate.rpc.registry import Registry

family = Registry()


@family.method("model/list")
async def list_models(request: Request, params: ModelListParams) -> ModelListResult:
    config = await request.services.config.load()
    default_provider = await request.services.providers.default_provider(config)
    provider_id = params.model_provider or default_provider
    bundled = BUNDLED.get(provider_id, ())
    chosen = config.settings.model if provider_id == default_provider else None
    chosen = chosen or next((each.id for each in bundled), None)
    # Later pages stay with the list that the first one came from.
    found = await request.services.models.models(
        config, provider_id, "offline" if params.cursor else "onlineUnlessCached"
    )
    models = [each for each in found if params.include_hidden or not each.hidden]
    if chosen and all(each.id != chosen for each in models):
        described = (each for each in (*found, *bundled) if each.id == chosen)
        models.insert(0, next(described, KnownModel(chosen, "", "")))
    chosen = chosen or next((each.id for each in models if not each.hidden), None)
    ids = [each.id for each in models]
    if params.cursor and params.cursor not in ids:
        raise invalid_cursor(params.cursor)
    start = ids.index(params.cursor) if params.cursor else 0
    end = len(ids) if params.limit is None else start + max(params.limit, 1)
    served_by = f"Served by {config.provider(provider_id).name}."
    data = [_describe(each, served_by, each.id == chosen) for each in models[start:end]]
    return ModelListResult(data, ids[end] if end < len(ids) else None)


def _describe(model: KnownModel, served_by: str, is_default: bool) -> ListedModel:
    efforts = [ReasoningEffortOption(effort, EFFORTS[effort]) for effort in model.efforts]
    return ListedModel(
        id=model.id,
        model=model.id,
        display_name=model.name or model.id,
        description=model.description or served_by,
        supported_reasoning_efforts=efforts,
        default_reasoning_effort=model.default_effort,
        is_default=is_default,
        hidden=model.hidden,
    )
