"""The program that starts every process. The server's side of it is ../guardian_client.py.

`main` gives each command a `keeper`. A sandboxed one runs below a `sandbox_init`, which is a fork
of a `template`.

To stay small, the program imports little, not even `typing`. It loads this package on its own, as
`guardian`, so the imports here are relative.
"""
