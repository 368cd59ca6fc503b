"""The program that starts every process. It imports nothing else of turngate.

`main` gives each command a `keeper`. A sandboxed one runs below a `sandbox_init`, which is a fork
of a `template`. The server's side is ../guardian_client.py.
"""
