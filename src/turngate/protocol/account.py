"""Wire types of `account/*`."""

from typing import Literal

from turngate.protocol.wire import Notification, Params, ServerRequest, Wire

PLANS = {
    *("free", "go", "plus", "pro", "prolite", "promax", "team", "business", "enterprise", "ent26"),
    *("self_serve_business_prolite", "self_serve_business_usage_based"),
    *("enterprise_cbp_automation", "enterprise_cbp_usage_based"),
    *("edu", "edu_plus", "edu_pro", "sci", "sci_plus"),
}


class ApiKeyAccount(Wire, tag="apiKey"):
    pass


class ChatgptAccount(Wire, tag="chatgpt"):
    email: str | None
    plan_type: str


class GetAccountResult(Wire):
    account: ApiKeyAccount | ChatgptAccount | None
    requires_openai_auth: bool


class LoginParams(Params):
    type: str
    api_key: str = ""
    access_token: str = ""
    chatgpt_account_id: str = ""
    chatgpt_plan_type: str | None = None


class LoginResult(Wire):
    type: str


class CancelLoginParams(Params):
    login_id: str


class CancelLoginResult(Wire):
    status: Literal["notFound"]


class LoginCompleted(Notification):
    method = "account/login/completed"
    success: bool = True
    login_id: None = None
    error: None = None


class AccountUpdated(Notification):
    method = "account/updated"
    auth_mode: str | None = None
    plan_type: str | None = None


class RefreshTokens(ServerRequest):
    method = "account/chatgptAuthTokens/refresh"
    reason: Literal["unauthorized"]
    previous_account_id: str | None


class Tokens(Wire):
    access_token: str
    chatgpt_account_id: str
    chatgpt_plan_type: str | None = None
