"""What a node tells another that relays for a client. No client sees these."""

from turngate.protocol.wire import Notification, Wire


class Detached(Notification):
    """The news that a request has given up its place in its queue, and is answered later."""

    method = "turngate/relay/detached"
    id: int | str


class Moved(Notification):
    """The news that a thread has left this node, and its subscriptions with it."""

    method = "turngate/relay/moved"
    thread_id: str


class FollowedTurn(Wire):
    """What a client has had of a turn, so that the thread's next node sends it just the rest."""

    turn_id: str
    after: int | None
    """Where in the log it joined, if that is known."""
    started: list[str]
    """The ids of the items whose start it has had."""
    completed: list[str]
    """The ids of the items whose end it has had."""
