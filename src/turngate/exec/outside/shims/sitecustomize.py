"""Starts each Python that a hook, an MCP server or an auth command of the user's runs.

`PYTHONSAFEPATH` keeps the current folder off the import path, but a script's own folder too, which
this puts back. It must work on any Python 3, and import nothing that is not loaded already.
"""

import os
import sys


def start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the installation's own, which this one has displaced
    except ImportError:
        sys.modules[__name__] = own
    program = getattr(sys, "argv", [""])[0]
    if not hasattr(sys.flags, "safe_path"):  # before Python 3.11
        if program in ("", "-", "-c", "-m") and os.getcwd() not in sys.path:
            sys.path_importer_cache[os.getcwd()] = None
    elif program not in ("-", "-c", "-m") and os.path.isfile(program):
        sys.path.insert(0, os.path.dirname(os.path.realpath(program)))


start()
