"""Which provider a model's name, or a setting beside it such as the effort, was written for."""

from turngate.config.layer import Layer, origin_of
from turngate.config.providers import COMMAND_LINE
from turngate.config.resolved import Config
from turngate.config.vendors import VENDORS, maker_of
from turngate.protocol.config import FlagsSource, UserSource

PROVIDERS_OWN_KEYS = ("model_reasoning_effort", "service_tier")
"""The keys whose values one provider may take and another refuse, or bill in another way."""


def split_model(config: Config, model: str) -> tuple[str, str | None]:
    """The two parts of `name@provider`. An `@` before anything else is part of the name."""
    name, _, provider_id = model.rpartition("@")
    is_provider = provider_id == COMMAND_LINE or provider_id in config.provider_ids
    return (name, provider_id) if name and is_provider else (model, None)


def is_built_in(config: Config, provider_id: str) -> bool:
    return provider_id in VENDORS and provider_id not in config.settings.model_providers


def named_provider(config: Config) -> str | None:
    """The provider that the user chose, with `model_provider` or `name@provider`.

    A stronger layer's plain name stays with it, unless the user wrote a vendor's model there.
    """
    layers = [each for each in config.layers if not each.is_projects]
    for layer in reversed([] if config.requirements.rules.model_provider else layers):
        name, qualifier = split_model(config, str(layer.table.get("model", "")))
        if qualifier in config.provider_ids:
            return qualifier
        if "model_provider" in layer.table or (name and maker_of(name)):
            break
    return config.settings.model_provider


def is_named_by_admin(config: Config, provider_id: str) -> bool:
    """Whether the requirements, or a layer that no user of a team wrote, choose a provider."""
    tables = [config.requirements.pinned, *(e.table for e in config.layers if not e.is_users)]
    return any(
        provider_id in (each.get("model_provider"), split_model(config, str(each.get("model")))[1])
        for each in tables
    )


def written_for(config: Config, key: str) -> str | None:
    """The provider that a key was written for, or None if nothing in its layer tells."""
    layer = config.origin_of(key)
    return _owner_in(config, layer, key) if layer else None


def owner_in_codex_file(config: Config, key: str) -> str | None:
    """The provider that a key would be for if it stood in `config.toml`."""
    return _owner_in(config, _codex_layer(config), key)


def _codex_layer(config: Config) -> Layer:
    """The layer of `config.toml`, which is the weakest of the user's own."""
    return next(each for each in config.layers if isinstance(each.source, UserSource))


def _owner_in(config: Config, layer: Layer, key: str) -> str | None:
    model = layer.table.get("review_model" if key == "review_model" else "model")
    in_force = _provider_in(config, config.layers[: config.layers.index(layer) + 1])
    if not isinstance(model, str):
        if key in PROVIDERS_OWN_KEYS and layer is _codex_layer(config):
            return in_force or "openai"  # as Codex reads that file
        return _provider_in(config, [layer])
    name, qualifier = split_model(config, model)
    if in_force and not is_built_in(config, in_force):  # a gateway may serve anybody's models
        return qualifier or in_force
    return qualifier or maker_of(name) or in_force


def applies(config: Config, key: str, provider_id: str, model: str, *, unbound: bool) -> bool:
    """Whether a key holds for this model. `unbound` is the answer for a key that is nobody's."""
    layer = config.origin_of(key)
    if layer and layer.table.get("model") == model:
        return True
    owner = written_for(config, key)
    return owner == provider_id if owner else unbound


def model_outranks_provider(config: Config) -> bool:
    """Whether `model` is set in a layer at least as strong as that of `model_provider`."""
    layer = config.origin_of("model")
    stronger = config.layers[config.layers.index(layer) + 1 :] if layer else config.layers
    return bool(layer) and not _provider_in(config, stronger)


def is_from_flags(config: Config, *key: str) -> bool:
    """Whether a flag or a request sets a key, rather than a file."""
    layer = config.origin_of(*key)
    return bool(layer and isinstance(layer.source, FlagsSource))


def _provider_in(config: Config, layers: list[Layer]) -> str | None:
    layer = origin_of(layers, ("model_provider",))
    named = str(layer.table["model_provider"]) if layer else None
    return config.requirements.rules.model_provider or named
