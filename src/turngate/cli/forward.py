"""`turngate forward`: open a sandboxed command's server to a browser on this machine."""

import argparse

from turngate.cli import remote
from turngate.cli.remote import RemoteError, bearer_headers, call, connected
from turngate.protocol.ports import FORWARD


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The port stays forwarded for as long as its thread is loaded."
    add = parser.add_argument
    add("port", type=int, metavar="PORT", help="the port that the command listens on")
    remote.add_arguments(parser)
    add("--thread", metavar="ID", help="by default, the newest thread in which the port is open")


async def run(arguments: argparse.Namespace) -> int:
    failure = OSError("the server has no thread loaded")
    async with connected(arguments.url, bearer_headers(arguments.token_env)) as socket:
        threads = [arguments.thread]
        if not arguments.thread:
            loaded = await call(socket, "thread/loaded/list", {})
            threads = sorted(loaded["data"], reverse=True)  # an id starts with its time
        for thread in threads:
            try:
                result = await call(socket, FORWARD, {"threadId": thread, "port": arguments.port})
            except RemoteError as error:
                failure = error
            else:
                print(f"{result['url']} leads to port {arguments.port} of thread {thread}.")
                return 0
    raise failure
