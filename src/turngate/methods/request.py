"""The first argument of every built-in handler."""

from turngate.rpc import request
from turngate.services import Services

Request = request.Request[Services]
