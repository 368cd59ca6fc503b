"""What a node tells another that relays for a client. No client sees these."""

from turngate.protocol.wire import Notification


class Detached(Notification):
    """The news that a request has given up its place in its queue, and is answered later."""

    method = "turngate/relay/detached"
    id: int | str


class Moved(Notification):
    """The news that a thread has left this node, and its subscriptions with it."""

    method = "turngate/relay/moved"
    thread_id: str
