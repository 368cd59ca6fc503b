"""A program of its own, which has a keeper for each command that the server sends it.

A keeper is its command's parent and adopts every orphan below it, so neither `setsid` nor a double
fork leaves the tree. It ends the tree when its line to the server closes, for whatever reason.
It builds the sandbox at once, and starts the command when the order comes on the line.
There it reports a pid or a negated errno, then the exit code, and hangs up when the tree is gone.
An exit code ends in a dot if the tree is gone already, and only placeholders are left to remove.
To stay small this file imports little, and of turngate only the three below.

It also makes and enters network namespaces for the server, which cannot, since it has threads.
A message is one letter. In upper case, its last two descriptors are a user's limit and enclosure.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import errno
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turngate.exec import confine, held_files, starter
    from turngate.exec.starter import attempt
else:
    sys.path.append(os.path.dirname(__file__))
    import confine
    import held_files
    import starter
    from starter import attempt

GRACE_SECONDS = 0.5
CLEANUP_SECONDS = 20
_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class Keeper:
    """The parent of one command, which reports on it and ends its whole tree."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.pid = 0
        self.exit_code: int | None = None
        self.has_reported_exit = False
        self.starter: starter.Starter | None = None
        self.placeholders: dict[bytes, int] = {}
        self.cleanup: list[bytes] = []
        self.env: dict[bytes, bytes] = {}
        self.child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

    def start(self, plan: int, stdio: list[int], network: int | None) -> int:
        """Start the command. Gives the leader of the group to kill if the keeper is killed."""
        try:
            self.build(plan, stdio, network)
            pids = self.carry_out(self.take_order(), stdio)
        finally:
            for descriptor in stdio:
                os.close(descriptor)
        self.pid = pids[-1]
        return pids[0]

    def build(self, plan: int, stdio: list[int], network: int | None) -> None:
        """Build the sandbox, if there is one. ESTALE if a path that it mounts is replaced."""
        sandbox, mount_points = starter.load(plan)
        if not sandbox:
            return
        held = {path: starter.open_resolved(path) for path in mount_points}
        try:
            self.starter = starter.Starter(sandbox, held, network, stdio)
            self.starter.answer(self.line)
            if not all(map(held_files.is_in_place, held, held.values())):
                raise OSError(errno.ESTALE, "it has changed")
        except OSError:
            self.end_tree()  # first, or bubblewrap might yet make a mount point
            for path, is_writable in mount_points.items():  # it makes anew one that has gone
                if is_writable and not held_files.is_in_place(path, held[path]):
                    attempt(held_files.remove_if_empty, path)
            raise
        finally:
            for descriptor in held.values():
                os.close(descriptor)

    def take_order(self) -> int:
        """Wait for the file that says what to run, and hold its locks and placeholders."""
        _, orders = starter.receive(_socket.socket(fileno=os.dup(self.line)))
        if not orders:
            raise OSError(errno.ECANCELED, "the server has hung up")
        (_, _, self.env, _), locks, placeholders, self.cleanup = starter.load(orders[0])
        for path, text in locks.items():
            held_files.hold_lock(path, text)
        for path, is_file in placeholders.items():
            self.placeholders[path] = held_files.hold_placeholder(path, is_file)
        return orders[0]

    def carry_out(self, order: int, stdio: list[int]) -> list[int]:
        if not self.starter:
            return [starter.start(order, stdio)]
        if not attempt(starter.send, self.starter.channel, [order]):
            raise OSError(errno.ESTALE, "the starter has been killed")
        return self.starter.answer(self.line)

    def watch(self) -> None:
        """Return when the tree is gone, or the server has hung up."""
        while self.reap():
            if self.exit_code is not None and not self.has_reported_exit:
                if self.cleanup:  # what is left is the engine's own, and the report comes last
                    return
                # A sandbox takes a moment to fold. Its placeholders should go with the command.
                if self.placeholders and self.gone_within(0.05):
                    return
                self.report(self.exit_code)
                self.has_reported_exit = True
            if self.line in select.select([self.line, self.child_ended], [], [])[0]:
                return

    def end_tree(self) -> None:
        if self.starter and not self.pid:
            self.starter.close()
        if self.reap():
            signal_descendants(signal.SIGTERM, signal.SIGCONT)
            patience = GRACE_SECONDS
            # Again and again, since one may fork between the listing and the signal.
            while not self.gone_within(patience) and signal_descendants(signal.SIGKILL):
                patience = 0.05

    def clean_up(self) -> None:
        """Run the order's last command, which ends what an engine keeps outside the tree."""
        if self.cleanup and attempt(os.posix_spawn, self.cleanup[0], self.cleanup, self.env):
            self.gone_within(CLEANUP_SECONDS)
            self.end_tree()

    def gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.reap():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            select.select([self.child_ended], [], [], left)
        return True

    def reap(self) -> bool:
        """Collect the dead. True if any child is left."""
        if select.select([self.child_ended], [], [], 0)[0]:
            os.read(self.child_ended, 1 << 16)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid and self.exit_code is None:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code
                    if self.starter:
                        self.starter.close()
        except ChildProcessError:
            return False
        return True

    def report(self, number: int, end: bytes = b"") -> None:
        attempt(os.write, self.line, b"%d%s\n" % (number, end))


def new_sockets(network: int) -> list[int]:
    """Make TCP sockets that belong to a network: for IPv4, and for IPv6 if the system has it."""
    confine.enter([network])
    made = [_socket.socket(_socket.AF_INET).detach()]
    attempt(lambda: made.append(_socket.socket(_socket.AF_INET6).detach()))
    return made


def run_errand(errand: bytes, line: int, *arguments: int) -> None:
    """Send the server the descriptors that it has asked for, or else a negated errno."""
    server = _socket.socket(fileno=line)
    try:
        made = new_sockets(*arguments) if errand == b"s" else [confine.new_network()]
    except OSError as error:
        server.send(starter.failure(error))
    else:
        starter.send(server, made)


def signal_descendants(*numbers: int) -> bool:
    """Signal every process below this one. False if none could be, as when all are root's."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    tree = children.pop(os.getpid(), [])
    for pid in tree:
        tree += children.pop(pid, [])
    return sum(attempt(os.kill, pid, number) for pid in tree for number in numbers) > 0


def keep(
    line: int, plan: int, stdin: int, stdout: int, stderr: int, network: int | None = None
) -> bool:
    """See one command through, up to the last report. False if any of it could not be ended."""
    keeper = Keeper(line)
    failure = None
    try:
        keeper.report(keeper.start(plan, [stdin, stdout, stderr], network))
        keeper.watch()
    except OSError as error:
        failure = -(error.errno or errno.EIO)
    finally:
        keeper.end_tree()
        keeper.clean_up()
        if keeper.exit_code is not None and not keeper.has_reported_exit:
            keeper.report(keeper.exit_code, b".")
        for path, held in keeper.placeholders.items():
            held_files.drop_placeholder(path, held)
    if failure and not keeper.pid:
        keeper.report(failure)
    if keeper.starter:
        keeper.starter.close()
    return not keeper.reap()


def be_keeper(descriptors: list[int]) -> None:
    """Keep this command, and then offer to keep the next, which spares that one a fork."""
    confine.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    guardian = _socket.socket(fileno=0)
    while descriptors and keep(*descriptors):
        signal.set_wakeup_fd(-1)
        line = descriptors[0]
        others = {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, line}
        for descriptor in (*others, line):  # its locks must be gone when it hangs up
            attempt(os.close, descriptor)
        ours, theirs = _socket.socketpair()
        starter.send(guardian, [theirs.fileno()])
        theirs.close()
        _, descriptors = starter.receive(ours)
        ours.close()


def serve_enclosed(message: bytes, descriptors: list[int], limit: int, enclosure: int) -> None:
    """Keep one command or run one errand in a user's enclosure. Such a keeper takes no other."""
    if message == b"s":  # its network lies within the enclosure already
        run_errand(message, *descriptors)
        return
    try:
        confine.enter([enclosure])
        confine.limit_tasks(*starter.load(limit))
    except OSError as error:
        os.write(descriptors[0], starter.failure(error))
        return
    if message == b"k":
        confine.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        keep(*descriptors)
    else:
        run_errand(message, *descriptors)


def reap_keepers(options: int) -> None:
    while os.waitpid(-1, options)[0]:
        pass


def serve(server: _socket.socket) -> None:
    """Give each message to the keeper that has offered last, or else to a new child."""
    offers, offering = _socket.socketpair()
    spare = None
    while True:
        if offers in select.select([offers, server], [], [])[0]:
            if spare:
                spare.close()  # which ends that keeper
            spare = _socket.socket(fileno=starter.receive(offers)[1][0])
            continue
        message, descriptors = starter.receive(server)
        if not message:
            break
        try:
            if spare and message == b"." and attempt(starter.send, spare, descriptors):
                spare.close()
                spare = None
            elif os.fork() == 0:
                try:
                    os.dup2(offering.fileno(), 0)  # the server must notice if the guardian dies
                    for each in filter(None, (offers, offering, spare)):
                        each.close()
                    if message == b".":
                        be_keeper(descriptors)
                    elif message.isupper():
                        serve_enclosed(message.lower(), descriptors[:-2], *descriptors[-2:])
                    else:
                        run_errand(message, *descriptors)
                finally:
                    os._exit(0)
        except OSError as error:
            attempt(os.write, descriptors[0], starter.failure(error))
        for descriptor in descriptors:
            os.close(descriptor)
    for each in filter(None, (offers, offering, spare)):
        each.close()


def main() -> None:
    """Serve until the server hangs up, and wait for the keepers."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # Not SIG_IGN, which would drop the commands' CPU time from the server's account.
    signal.signal(signal.SIGCHLD, lambda *_: attempt(reap_keepers, os.WNOHANG))
    server = _socket.socket(fileno=0)
    serve(server)
    attempt(reap_keepers, 0)
    notes, *will = sys.argv[1:]
    has_died = not attempt(server.send, b".")
    if has_died and os.path.isdir(notes) and os.listdir(notes):
        os.execv(will[0], will)
    os._exit(0)


if __name__ == "__main__":
    main()
