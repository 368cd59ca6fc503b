"""Wire types of `skills/*`."""

from typing import Annotated, Literal

import msgspec

from turngate.protocol.wire import AbsolutePath, Notification, Params, PathText, Wire

SkillScope = Literal["repo", "user", "system", "admin"]


class SkillInterface(Wire):
    display_name: str | None = None
    short_description: str | None = None
    icon_small: str | None = None
    icon_large: str | None = None
    brand_color: str | None = None
    default_prompt: str | None = None


class SkillToolDependency(Wire, omit_defaults=True):
    type: str
    value: str
    description: str | None = None
    transport: str | None = None
    command: str | None = None
    url: str | None = None


class SkillDependencies(Wire):
    tools: list[SkillToolDependency]


class SkillMetadata(Wire, omit_defaults=True):
    name: str
    description: str
    path: str
    scope: SkillScope
    enabled: bool
    short_description: str | None = None
    interface: SkillInterface | None = None
    dependencies: SkillDependencies | None = None
    plugin_id: str | None = None


class SkillErrorInfo(Wire):
    path: str
    message: str


class SkillsListParams(Params):
    cwds: Annotated[list[PathText], msgspec.Meta(max_length=256)] = msgspec.field(
        default_factory=list
    )
    force_reload: bool = False


class SkillsListEntry(Wire):
    cwd: str
    skills: list[SkillMetadata]
    errors: list[SkillErrorInfo]


class SkillsListResponse(Wire):
    data: list[SkillsListEntry]


class SkillsExtraRootsSetParams(Params):
    extra_roots: Annotated[list[AbsolutePath], msgspec.Meta(max_length=256)]


class SkillsConfigWriteParams(Params):
    enabled: bool
    name: str | None = None
    path: AbsolutePath | None = None


class SkillsConfigWriteResponse(Wire):
    effective_enabled: bool


class SkillsChanged(Notification):
    method = "skills/changed"
