"""`account/read`."""

import logging

from turngate.auth.credentials import NoCredentialError
from turngate.methods.services import Call
from turngate.protocol.account import ApiKeyAccount, GetAccountParams, GetAccountResult
from turngate.rpc.registry import Registry
from turngate.runtime import exclusive

log = logging.getLogger(__name__)
family = Registry()


@family.method("account/read", scope=exclusive("account-auth"))
async def read_account(call: Call, params: GetAccountParams) -> GetAccountResult:
    services = call.services
    config = await services.config.load()
    provider_id = await services.providers.default_provider(config)
    if not services.providers.access(config, provider_id).uses_openai_key:
        return GetAccountResult(None, requires_openai_auth=False)
    try:
        await services.credentials.openai_key()
    except NoCredentialError as error:
        log.warning("%s", error)  # the reply has no place for the reason
        return GetAccountResult(None, requires_openai_auth=True)
    return GetAccountResult(ApiKeyAccount(), requires_openai_auth=True)
