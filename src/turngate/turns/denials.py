"""What the automatic reviewer has denied in a thread, so that the user can approve a retry."""

import msgspec

from turngate.protocol.wire import Json

_KEPT = 32


class _Denial(msgspec.Struct):
    """One denied action, and whether the user has approved it since."""

    review_id: str
    action: Json
    fingerprint: bytes
    is_approved: bool = False


class Denials:
    """A loaded thread's latest denials. An approval holds for one retry of the same fingerprint."""

    def __init__(self) -> None:
        self._latest: list[_Denial] = []

    def add(self, review_id: str, action: Json, fingerprint: bytes) -> None:
        self._latest.append(_Denial(review_id, action, fingerprint))
        del self._latest[:-_KEPT]

    def approve(self, review_id: str) -> Json | None:
        """Approve the action of this review and give it, or None if it is not known."""
        for denial in self._latest:
            if denial.review_id == review_id:
                denial.is_approved = True
                return denial.action
        return None

    def use_approval(self, fingerprint: bytes) -> bool:
        """Whether the user has approved a retry of this action. That approval is then spent."""
        for denial in self._latest:
            if denial.is_approved and denial.fingerprint == fingerprint:
                self._latest.remove(denial)
                return True
        return False
