"""The server: wiring, the in-process client and the staged shutdown."""
