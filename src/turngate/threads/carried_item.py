"""An item that an earlier process started, and that is not announced again."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from turngate.protocol import items
from turngate.store.records import ItemRecord, abandoned
from turngate.threads.log import ThreadLog
from turngate.threads.open_item import OpenItem
from turngate.threads.subscriber import Hearer


class CarriedItem(OpenItem[items.Item]):
    """Stands for the item of a call that goes on, until the call shows the same item again."""

    def __init__(
        self,
        record: ItemRecord,
        *,
        log: ThreadLog,
        audience: Iterable[Hearer],
        open_items: dict[int, OpenItem[Any]],
    ) -> None:
        super().__init__(
            items.Item(record.id),
            record.turn_id,
            log=log,
            audience=audience,
            open_items=open_items,
            stored=record,
        )

    def snapshot(self, ended: int | None = None) -> ItemRecord:
        return replace(abandoned(self.record), completed_ms=ended) if ended else self.record
