"""JSON-RPC over any transport: framing, connections, outboxes and the method registry."""
