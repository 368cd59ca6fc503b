"""Wire types of `model/*` and `modelProvider/*`."""

from turngate.protocol.wire import Json, PageParams, Wire


class ModelListParams(PageParams, kw_only=True):
    model_provider: str | None = None
    include_hidden: bool | None = None


class ReasoningEffortOption(Wire):
    reasoning_effort: str
    description: str


class ListedModel(Wire):
    id: str
    model: str
    display_name: str
    description: str
    supported_reasoning_efforts: list[ReasoningEffortOption]
    default_reasoning_effort: str
    is_default: bool
    hidden: bool = False
    input_modalities: tuple[str, ...] = ("text", "image")


class ModelListResult(Wire):
    data: list[ListedModel]
    next_cursor: str | None


class ListedProvider(Wire):
    id: str
    name: str
    settings: Json
    base_url: str | None = None
    can_edit: bool = False


class ProviderListResult(Wire):
    data: list[ListedProvider]
    default_provider_id: str
    can_change_default: bool = False
