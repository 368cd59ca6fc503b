"""`turngate doctor`: try what a turn would need, and say how to mend what fails.

It asks a hosted provider only for its list of models, so it spends nothing. A self-hosted server
loads the model, and writes one token. No worker starts.
"""

import argparse
import asyncio
import contextlib
import logging
import os
import textwrap
from collections.abc import AsyncIterator, Iterator
from typing import Literal, NamedTuple

from turngate.cli import process, settings, store_flag
from turngate.cli.text import STDOUT, printable, write_all
from turngate.config.environments import LOCAL
from turngate.config.resolved import Config
from turngate.config.vendors import VENDORS
from turngate.containers.group import ContainerGroup
from turngate.costs.prices import cost_settings
from turngate.mcp.definition import definitions
from turngate.mcp.server_set import ServerSet
from turngate.protocol.errors import RpcError
from turngate.providers.choice import Choice, choose, replacement_notice
from turngate.providers.facts import ROOMY_WINDOW, SMALLEST_WINDOW, ModelFacts
from turngate.providers.listing import Listing
from turngate.providers.local import tools_refusal
from turngate.providers.model import ProviderError
from turngate.server.app import AppServer, services_of
from turngate.services import Services
from turngate.store.damage import find_damage
from turngate.store.sqlite_file import recovery_advice
from turngate.telemetry.settings import OtelSection

_STORE_SECONDS = 10
_CHOOSE_A_MODEL = (
    "Set one of "
    + ", ".join(each.key_variables[0] for each in VENDORS.values() if not each.is_local)
    + ", run `turngate login --with-api-key`, or use any OpenAI-compatible server with"
    " --base-url URL."
)


class CheckResult(NamedTuple):
    """How one check went, and what the user can do about it."""

    level: Literal["ok", "warn", "FAIL", "skip"]
    text: str
    fix: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    settings.add_arguments(parser)
    store_flag.add_arguments(parser)


async def run(arguments: argparse.Namespace) -> int:
    overrides = settings.overrides(arguments.config, settings.from_flags(arguments))
    logging.getLogger("turngate.mcp").setLevel(logging.ERROR)  # it would say each failure twice
    failed = False
    app = AppServer(config=overrides)
    services_of(app).host.run_briefly()
    async with app:
        async for subject, result in _checks(services_of(app), store_flag.checked(arguments.store)):
            failed |= result.level == "FAIL"
            text = result.text + f"\nFix: {result.fix}" * bool(result.fix)
            body = textwrap.indent(printable(text), " " * 15).lstrip()
            write_all(STDOUT, f"{result.level:<5} {subject:<8} {body}\n")
    return process.FAILED if failed else 0


async def _checks(services: Services, place: str | None) -> AsyncIterator[tuple[str, CheckResult]]:
    config = None
    try:
        loaded = await services.config.load(os.curdir)
        loaded.section(OtelSection)  # these two tables are checked only when they are read
        cost_settings(loaded)
        config = loaded
    except RpcError as error:
        yield "config", CheckResult("FAIL", error.message, "Correct or remove that setting.")
    if config:
        yield "config", CheckResult("ok", f"it loads; the home is {services.home.root}")
        for warning in config.warnings:
            said = filter(None, (warning.summary, warning.details))
            yield "config", CheckResult("warn", ": ".join(said))
    skipped = CheckResult("skip", "it needs the configuration")
    for check in await _provider(services, config) if config else [("provider", skipped)]:
        yield check
    yield "sandbox", await _sandbox(services, config)
    if config:
        for name in config.settings.environments:
            yield "sandbox", await _container(services, config, name)
    yield "store", await _store(place)
    for result in await _mcp(services, config) if config else [skipped]:
        yield "mcp", result


async def _provider(services: Services, config: Config) -> list[tuple[str, CheckResult]]:
    providers = services.providers
    try:
        choice = await choose(providers, config)
        state = providers.state(config, choice.provider_id)
        listing = await providers.fetch_listing(state)
    except RpcError as error:
        fix = "Check `model_provider`, its base_url and `model`."
        return [("provider", CheckResult("FAIL", error.message, fix))]
    except ProviderError as error:
        if error.kind != "unauthorized":
            fix = "Check that the provider runs, its base_url, and any proxy variable."
        else:
            fix = "Give it a valid key." if error.status else _CHOOSE_A_MODEL
        return [("provider", CheckResult("FAIL", str(error), fix))]
    await providers.learn_window(config, choice.provider_id, choice.model)
    facts = providers.facts(config, choice.provider_id, choice.model)
    about_model = list(_model(config, choice, facts))
    is_self_hosted = choice.model in state.served
    if is_self_hosted and facts.passes_tools:
        refusal = await tools_refusal(await providers.http(), state.auth, choice.model)
        if refusal:
            text = f"its server refuses tools: {refusal}"
            about_model.append(CheckResult("FAIL", text, facts.tools_advice))
    return [("provider", _listed(choice, listing)), *(("model", each) for each in about_model)]


def _listed(choice: Choice, listing: Listing) -> CheckResult:
    provider_id, model = choice
    if listing.models is None:
        text = (
            f"{provider_id} answers but has no list of models, so {model} and the key are untried"
        )
        return CheckResult("warn", text, "If turns fail, check base_url; most end in /v1.")
    if listing.takes_any_name and not listing.find(model):
        return CheckResult("ok", f"{provider_id} answers to any name with {listing.models[0].id}")
    if not listing.find(model):
        some = ", ".join(each.id for each in listing.models[:5]) or "none"
        fix = f"Unless that is an alias, set `model` to one that it lists: {some}."
        return CheckResult("warn", f"{provider_id} answers, but does not list {model}", fix)
    return CheckResult("ok", f"{provider_id} answers, and lists {model}")


def _model(config: Config, choice: Choice, facts: ModelFacts) -> Iterator[CheckResult]:
    provider_id, model = choice
    if text := replacement_notice(config, choice):
        fix = f'To keep that, put `model = "{model}@{provider_id}"` in turngate.toml.'
        yield CheckResult("warn", text, fix)
    if not facts.passes_tools:
        yield CheckResult("FAIL", f"its server passes no tools to {model}", facts.tools_advice)
    if not facts.window:
        fix = "Set `model_context_window` to the window that it runs with."
        yield CheckResult("warn", f"the window of {model} is not known", fix)
        return
    text = f"{model} has a window of {facts.window:,} tokens"
    if facts.window < SMALLEST_WINDOW:
        yield CheckResult("FAIL", f"{text}, which is too small to work in", facts.window_advice)
    elif facts.window < ROOMY_WINDOW:
        yield CheckResult("warn", f"{text}, in which it works poorly", facts.window_advice)
    else:
        yield CheckResult("ok", text)
    if (configured := config.settings.model_context_window or 0) > facts.window:
        text = f"`model_context_window` is {configured:,}, but only {facts.window:,} count"
        yield CheckResult("warn", text, f"Remove that setting, or else: {facts.window_advice}")


async def _sandbox(services: Services, config: Config | None) -> CheckResult:
    chosen = config.settings.environment if config else LOCAL
    if config and chosen not in (LOCAL, *config.settings.environments):
        fix = f"Add [environments.{chosen}] with an `image`, or correct `environment`."
        return CheckResult("FAIL", f"there is no environment `{chosen}`", fix)
    problem = await services.launcher.sandbox_problem()
    if not problem:
        return CheckResult("ok", "bubblewrap makes a sandbox")
    if chosen != LOCAL:
        return CheckResult("warn", f"threads work only in containers: {problem}")
    if config and not services.launcher.sandbox(config.sandbox.policy(), [os.curdir]):
        return CheckResult("warn", f"your settings use no sandbox, and none would work: {problem}")
    return CheckResult("FAIL", problem)


async def _container(services: Services, config: Config, name: str) -> CheckResult:
    container = config.settings.environments[name]
    warnings: list[str] = []
    group = ContainerGroup(
        services.launcher,
        services.background,
        state=services.home.containers,
        environ=services.environ,
        warn=warnings.append,
    )
    try:
        await group.try_out(container)
    except OSError as error:
        level: Literal["FAIL", "warn"] = "FAIL" if name == config.settings.environment else "warn"
        fix = f"See that the engine is installed, has {container.image}, and can run `sh` in it."
        return CheckResult(level, f"environment `{name}`: {error.strerror or error}", fix)
    finally:
        await group.close()
    if warnings:
        return CheckResult("warn", f"environment `{name}` works. {warnings[0]}")
    return CheckResult("ok", f"environment `{name}` runs commands in {container.image}")


async def _store(place: str | None) -> CheckResult:
    try:
        async with AppServer(store=place) as app:
            folder = services_of(app).store_folder
            damage = await asyncio.to_thread(find_damage, folder) if folder else None
            if damage:
                fix = f"To save all that is readable, {recovery_advice(folder)}."
                return CheckResult("FAIL", f"it is damaged: {damage}", fix)
            # This read has no time limit, since it may upgrade a large store.
            await services_of(app).store.thread("")
            async with asyncio.timeout(_STORE_SECONDS):
                await services_of(app).store.write("", [])
    except TimeoutError:
        fix = "End the program that keeps it locked, or check that its server can be reached."
        return CheckResult("FAIL", f"it took no write in {_STORE_SECONDS} s", fix)
    except RpcError as error:
        fix = "Check its permissions and free space."
        if place and "://" in place:
            fix = "Check that the database runs, its URL, and PGPASSWORD."
        return CheckResult("FAIL", error.message, fix)
    return CheckResult(
        "ok", "it shows no damage, and opens for writing" if folder else "it opens for writing"
    )


async def _mcp(services: Services, config: Config) -> list[CheckResult]:
    wanted = definitions(config, os.getcwd())
    if not wanted:
        return [CheckResult("ok", "no server is configured")]
    found = [
        CheckResult("skip", f"`{d.name}` is off: {d.why_off}") for d in wanted.values() if d.why_off
    ]
    with contextlib.closing(ServerSet(services.mcp, None)) as servers:
        servers.want(wanted)
        started = (await servers.current()).servers.values()
        await servers.settle((each.connection for each in started), None)
        for definition, link in started:
            if link.session and not link.error:
                text = f"`{definition.name}` starts; tools: {len(link.session.tools)}"
                found.append(CheckResult("ok", text))
                continue
            is_program = definition.config.command
            what = "`command` by running it yourself" if is_program else "`url` and login"
            fix = f"Check its {what}, or set `enabled = false` for it."
            text = link.error.message if link.error else definition.name
            found.append(CheckResult("FAIL", text, fix))
    return found
