"""Wire types of `server/diagnostics`."""

from turngate.protocol.wire import Wire


class Gauge(Wire):
    name: str
    value: int


class ProcessFigures(Wire):
    id: int
    resident_memory_bytes: int | None
    physical_footprint_bytes: None = None


class Diagnostics(Wire):
    process: ProcessFigures
    gauges: list[Gauge]
