"""The records that wait while the exporters are rebuilt."""

from turngate.telemetry.records import Record, Span

WAITING_RECORDS = 8192
Batch = list[Record]


class Backlog:
    """Holds records from a change of settings or account until a reload has dealt with it.

    A reload claims the open batch once it has read the settings and the account that those records
    go by. A change after that opens another batch.
    """

    def __init__(self, first: Record) -> None:
        self._open: Batch | None = [first]
        """The batch that takes new records. None while they need not wait."""
        self._claimed: Batch | None = None

    @property
    def is_holding(self) -> bool:
        return self._open is not None

    @property
    def has_claim(self) -> bool:
        return self._claimed is not None

    def hold(self) -> Batch:
        """Have new records wait in a batch that is not claimed, and return it."""
        if self._open is None or self._open is self._claimed:
            self._open = []
        return self._open

    def latest(self) -> Batch:
        """The batch for a reload that begins, which a cancelled one may have claimed before."""
        return self.hold() if self._open is None else self._open

    def stop_holding(self) -> None:
        self._open = None

    def add(self, record: Record) -> bool:
        """Keep a record while holding. False if there is no room."""
        if self._open is None or len(self._open) >= WAITING_RECORDS:
            return False
        self._open.append(record)
        return True

    def disown(self) -> int:
        """Drop the unclaimed records of an account that can no longer be read, and count them.

        The spans of requests stay.
        """
        orphans = self.hold()
        self._open = [each for each in orphans if isinstance(each, Span) and each.kind == "SERVER"]
        return len(orphans) - len(self._open)

    def claim(self, batch: Batch) -> bool:
        """Claim a batch for a reload. False if it has been disowned meanwhile."""
        if batch is self._open:
            self._claimed = batch
        return batch is self._claimed

    def release(self, batch: Batch) -> Batch:
        """End a reload, and return what is left to deliver of its batch."""
        is_kept = batch is self._open or batch is self._claimed
        if batch is self._open:
            self._open = None
        self._claimed = None
        return batch if is_kept else []
