"""`account/*`."""

from turngate.protocol.wire import Params, Wire


class GetAccountParams(Params):
    """`refreshToken` is ignored: a key needs no refreshing."""


class ApiKeyAccount(Wire, tag="apiKey"):
    pass


class GetAccountResult(Wire):
    account: ApiKeyAccount | None
    requires_openai_auth: bool
