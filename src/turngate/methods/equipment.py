"""What follows from a loaded thread's folder and configuration."""

from turngate.config.resolved import Config
from turngate.methods.services import Services
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread


async def equip(services: Services, thread: Thread, config: Config, settings: Settings) -> None:
    thread.idle_seconds = config.settings.thread_unload_delay_secs
    if settings.has_workspace:
        thread.holdings.add("", services.skills.watch(settings.cwd, config))


async def reload_threads(services: Services) -> None:
    """Bring each loaded thread up to date with the configuration, as far as its own loads."""
    for thread in services.loaded_threads():
        config = await services.config.load(thread.settings.cwd, thread.settings.config)
        await equip(services, thread, config, thread.settings)
