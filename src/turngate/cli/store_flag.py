"""The `--store` flag, which says where threads are kept."""

import argparse
import logging
import os

from turngate.cli.process import UsageError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        metavar="FOLDER|URL",
        help="where threads are kept: a folder, or postgresql://USER@HOST/DATABASE for many nodes",
    )


def checked(store: str | None) -> str | None:
    """Checks the value of `--store`. As argparse's `type`, its errors would quote a password."""
    if store == "":
        raise UsageError("the store is empty: give a folder or a URL, or leave --store out")
    if store and "://" in store:
        from turngate.store.url import DatabaseUrl

        try:
            url = DatabaseUrl(store, os.environ)
        except ValueError as error:
            raise UsageError(error) from None
        if url.holds_password:
            log.warning("`ps` shows the store's password: move it to PGPASSWORD or ~/.pgpass")
    return store
