"""OTLP over HTTP. Unlike a request on a thread, one on the loop can be given up at exit."""

import io
import ssl
from collections.abc import Mapping
from pathlib import Path

import aiohttp

from turngate.runtime.proxy import proxy_for
from turngate.telemetry.exporters import REQUEST_SECONDS, ExportError
from turngate.telemetry.settings import Collector
from turngate.version import RELEASE

_RETRIED = (429, 502, 503, 504)


class HttpLink:
    def __init__(self, collector: Collector, folder: Path, environ: Mapping[str, str]) -> None:
        self.as_json = collector.protocol == "json"
        self._url, self._proxy = collector.endpoint, proxy_for(collector.endpoint, environ)
        self._headers = {
            "user-agent": f"turngate/{RELEASE}",
            **{name.lower(): value for name, value in collector.headers.items()},
            "content-type": "application/json" if self.as_json else "application/x-protobuf",
        }
        self._tls: ssl.SSLContext | bool = True
        authority, certificate, key = collector.tls.files(folder)
        if authority or certificate:
            try:
                self._tls = ssl.create_default_context(cafile=authority)
                if certificate:  # with no password given, OpenSSL would ask on the terminal
                    self._tls.load_cert_chain(certificate, key, password="")
            except OSError as error:
                raise ExportError(f"check the PEM files of `tls` in [otel]: {error}") from None
        self._session: aiohttp.ClientSession | None = None

    async def send(self, body: bytes) -> None:
        self._session = self._session or aiohttp.ClientSession(
            cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout(REQUEST_SECONDS)
        )
        try:
            async with self._session.post(
                self._url,
                data=io.BytesIO(body),
                headers=self._headers,
                ssl=self._tls,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                await response.content.read(1 << 16)
        except aiohttp.ClientSSLError:
            raise ExportError("TLS failed; check `tls` in [otel]") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ExportError(f"it did not answer ({type(error).__name__})", 0) from None
        if not 200 <= response.status < 300:
            asked = response.headers.get("retry-after", "")
            delay = float(asked) if asked.isdecimal() else 0
            problem = f"it answered with HTTP {response.status}"
            raise ExportError(problem, delay if response.status in _RETRIED else None)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
