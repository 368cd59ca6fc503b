"""Asks a provider for its list of models, page by page."""

import asyncio
import contextlib
import time

import aiohttp
import msgspec

from turngate.providers import known, listing
from turngate.providers.auth import ProviderAuth
from turngate.providers.http import Http, open_authorized, read_up_to
from turngate.providers.model import ProviderError
from turngate.providers.state import ProviderState

_LIST_SECONDS = 5
_MAX_PAGES = 20
_MAX_PAGE_BYTES = 16 << 20


async def list_models(http: Http, state: ProviderState, identity: str) -> listing.Listing:
    auth = state.auth
    old = state.listing if state.listing and state.listing.identity == identity else None
    headers = {"if-none-match": old.etag} if old and old.etag else {}
    query = {"limit": "1000"} if auth.provider.wire_api == "anthropic" else {}
    models: list[known.KnownModel] = []

    def send(to: ProviderAuth) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return http.open(
            to.for_listing(query), "", headers=headers, body=None, patience=_LIST_SECONDS
        )

    for number in range(_MAX_PAGES):
        try:
            async with open_authorized(auth, send) as response, asyncio.timeout(_LIST_SECONDS):
                body = await read_up_to(response, _MAX_PAGE_BYTES)
        except ProviderError as error:
            if old and error.status == 304:
                return msgspec.structs.replace(old, fetched_at=time.time())
            if not old and not number and error.status in (404, 405, 501):
                return listing.Listing(identity, time.time(), None)
            raise
        page = await asyncio.to_thread(listing.parse, body)
        models += page.models
        if not page.continues_after:
            etag = response.headers.get("etag", "")
            # A page's tag says nothing of the other pages.
            usable = etag if etag.isascii() and not number else ""
            return listing.Listing(
                identity=identity, fetched_at=time.time(), models=models, etag=usable or None
            )
        query["after_id"] = page.continues_after
        headers = {}
    raise ProviderError("badRequest", f"The list of models has over {_MAX_PAGES} pages.")
