"""`account/*`: who is signed in, and signing in and out."""

import logging
from functools import partial

from turngate.auth import policy
from turngate.auth.account import Account, NoCredentialError, account_updated
from turngate.auth.chatgpt import ChatgptTokens
from turngate.methods.request import Request, load_config
from turngate.protocol import account as wire
from turngate.protocol.errors import INTERNAL_ERROR, RpcError, invalid_params
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.wire import Params, ServerRequest
from turngate.rpc.registry import Registry
from turngate.runtime import exclusive

log = logging.getLogger(__name__)
family = Registry()
_SCOPE = exclusive("account-auth")


@family.method("account/read", scope=_SCOPE, access="users")
async def read_account(request: Request, params: Params) -> wire.GetAccountResult:
    """The param `refreshToken` is ignored, since only clients renew tokens."""
    credentials = request.services.credentials_of(request.user)
    providers = request.services.providers
    config = await load_config(request)
    if not providers.auth(config, await providers.default_provider(config)).uses_openai_key:
        return wire.GetAccountResult(None, requires_openai_auth=False)
    try:
        found = await credentials.current()
    except NoCredentialError as error:
        if not request.user:
            log.warning("%s", error)  # the reply has no place for the reason
        return wire.GetAccountResult(None, requires_openai_auth=True)
    if isinstance(found, str):
        return wire.GetAccountResult(wire.ApiKeyAccount(), requires_openai_auth=True)
    account = wire.ChatgptAccount(found.account.email, found.account.plan or "unknown")
    return wire.GetAccountResult(account, requires_openai_auth=True)


@family.method("account/login/start", scope=_SCOPE, access="users")
async def start_login(request: Request, params: wire.LoginParams) -> wire.LoginResult:
    try:
        account = await _log_in(request, params)
    except NoCredentialError as error:
        raise invalid_params(error) from None
    except OSError as error:
        raise _not_saved("login", error) from None

    def announce() -> None:
        request.services.hub.notify_local_clients(wire.LoginCompleted(), request.user)
        _announce(request, account)

    request.after_reply(announce)
    return wire.LoginResult(params.type)


@family.method("account/login/cancel", scope=_SCOPE, access="users")
def cancel_login(request: Request, params: wire.CancelLoginParams) -> wire.CancelLoginResult:
    """Find nothing to cancel, since each login that we offer is over by its reply."""
    return wire.CancelLoginResult("notFound")


@family.method("account/logout", scope=_SCOPE, access="users")
async def log_out(request: Request, params: Params) -> None:
    try:
        remaining = await request.services.credentials_of(request.user).log_out()
    except OSError as error:
        raise _not_saved("logout", error) from None
    if remaining and not request.user:
        log.warning("OPENAI_API_KEY is still in use; restart without it to be logged out")
    request.after_reply(partial(_announce, request, remaining))


async def _log_in(request: Request, params: wire.LoginParams) -> Account | None:
    credentials = request.services.credentials_of(request.user)
    config = await load_config(request)
    if params.type == "apiKey":
        policy.check_method(config, "api")
        keep = credentials.store_key if policy.may_store_key(config) else credentials.hold
        return await keep(params.api_key)
    if params.type == "chatgptAuthTokens":
        policy.check_method(config, "chatgpt")
        tokens = ChatgptTokens(partial(_ask, request), policy.allowed_workspaces(config))
        await tokens.accept(
            wire.Tokens(params.access_token, params.chatgpt_account_id, params.chatgpt_plan_type)
        )
        return await credentials.hold(tokens)
    raise RpcError(
        "turngate has no browser, device or Bedrock sign-in. Provide an API key (type apiKey, or"
        " `turngate login --with-api-key`), or tokens that your app holds (chatgptAuthTokens).",
        "unsupportedLogin",
    )


def _ask(request: Request, asked: ServerRequest) -> OpenRequest | None:
    """Put a request to the client that made this one, unless it has left."""
    if request.connection.gate.closed:
        return None
    open_request = request.services.request_ids.open(asked)
    request.connection.ask(open_request)
    return open_request


def _announce(request: Request, account: Account | None) -> None:
    request.services.hub.notify_local_clients(account_updated(account), request.user)


def _not_saved(what: str, error: OSError) -> RpcError:
    message = f"The {what} was not saved ({error}). Make that place writable, and try again."
    return RpcError(message, "credentialsNotSaved", INTERNAL_ERROR)
