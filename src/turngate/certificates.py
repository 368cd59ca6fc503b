"""The certificate authorities that the user's variables add to the system's."""

import ssl
from collections.abc import Mapping
from typing import NamedTuple

_FILES = ("CODEX_CA_CERTIFICATE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
VARIABLES = (*_FILES, "SSL_CERT_DIR")


class Authorities(NamedTuple):
    """Whom TLS trusts, and what to tell a user whose server it does not trust."""

    context: ssl.SSLContext | None
    """None if the system's authorities are all."""
    advice: str


def load_authorities(environ: Mapping[str, str]) -> Authorities:
    """Read the files that the variables name. It blocks.

    An unreadable one is named only when TLS fails, since it may be some other program's.
    """
    advice = "To trust a private authority, name its PEM file in CODEX_CA_CERTIFICATE."
    files = {name: path for name in _FILES if (path := environ.get(name, "").strip())}
    folder = environ.get("SSL_CERT_DIR")
    if not (files or folder):
        return Authorities(None, advice)
    context = ssl.create_default_context()
    # From Python 3.13 it refuses the roots of many company proxies, which Codex and curl accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if folder:
        context.load_verify_locations(capath=folder)
    for name, path in reversed(files.items()):
        try:
            context.load_verify_locations(path)
        except OSError as error:
            advice = f"{name} names {path}, which is no readable PEM file of certificates: {error}"
    return Authorities(context, advice)
