"""Events, measures and spans, and their way to OTLP collectors."""
