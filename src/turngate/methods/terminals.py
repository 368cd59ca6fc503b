"""The terminals that a thread's agent has left running."""

from turngate.core.threads import on_thread
from turngate.methods.paging import sorted_page
from turngate.methods.request import Request
from turngate.methods.terminal_ui import keeping_the_ui_open
from turngate.protocol import listing
from turngate.protocol.settings import ThreadParams
from turngate.rpc.registry import Registry
from turngate.tools.terminals import Terminal

family = Registry()


def _running(request: Request, thread_id: str) -> list[Terminal]:
    return request.services.threads.resources_of(thread_id).terminals.in_background()


@family.method(
    "thread/backgroundTerminals/list", access="owner", scope=on_thread, experimental=True
)
def list_terminals(request: Request, params: listing.ThreadPageParams) -> listing.TerminalsPage:
    described = (terminal.describe() for terminal in _running(request, params.thread_id))
    page, cursor = sorted_page(described, lambda each: each.process_id, params)
    return listing.TerminalsPage(page, cursor)


@family.method(
    "thread/backgroundTerminals/terminate", access="owner", scope=on_thread, experimental=True
)
def terminate(request: Request, params: listing.TerminateParams) -> listing.TerminateResult:
    for terminal in _running(request, params.thread_id):
        if str(terminal.id) == params.process_id:
            terminal.close()
            return listing.TerminateResult(True)
    return listing.TerminateResult(False)


@family.method(
    "thread/backgroundTerminals/clean", access="owner", scope=on_thread, experimental=True
)
def clean(request: Request, params: ThreadParams) -> None:
    with keeping_the_ui_open(request, params.thread_id):
        for terminal in _running(request, params.thread_id):
            terminal.close()
