"""A user of a server that a team shares. Wherever there is none, the server's own user acts."""

from typing import TYPE_CHECKING

import msgspec

from turngate.regex import lazy_regex

if TYPE_CHECKING:
    from decimal import Decimal

_NAME = lazy_regex(r"[A-Za-z0-9_][A-Za-z0-9_.@+|=-]{0,127}")


class Principal(msgspec.Struct, frozen=True):
    """Who someone is. The name is also that of their folder, and is never another's."""

    name: str
    admin: bool = False
    """Whether they may call every method, on anyone's threads."""
    budget_usd: "Decimal | float | None" = None
    """What their model requests may cost in a calendar month, in UTC."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"{self.name[:128]!r} is no user name: use up to 128 letters, digits and"
                " _.@+|=-, starting with a letter, a digit or _"
            )
        if not isinstance(self.admin, bool):
            raise TypeError("`admin` is True or False")
        if self.budget_usd is not None and not 0 <= float(self.budget_usd) < 10**9:
            raise ValueError("a budget is a number of dollars, 0 or more")


def name_of(user: Principal | None) -> str | None:
    return user.name if user else None


def is_admin(user: Principal | None) -> bool:
    """Whether this is an admin, or the server's own user."""
    return user is None or user.admin


def reaches(user: Principal | None, owner: str | None) -> bool:
    """Whether what belongs to `owner` exists for this user. What has none is the admins'."""
    return user is None or user.admin or user.name == owner
