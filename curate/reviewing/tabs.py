"""The browser tabs that are open on a review, and each one's share of the ears."""

import time
from collections.abc import Collection
from typing import NamedTuple

_MAX_SILENCE_SECONDS = 30  # a tab that has not asked anything for this long counts as closed


class _Share(NamedTuple):
    """The ears that a tab holds, and when it last asked for them."""

    ear_ids: frozenset[str]
    asked_at: float


class Tabs:
    """The open tabs, by the ids that they give themselves. An ear is held by the first tab that asks for it."""

    def __init__(self) -> None:
        self._shares: dict[str, _Share] = {}

    def hold(self, tab: str, ear_ids: Collection[str]) -> set[str]:
        """Make the free ones of these ears the tab's share, and return the ears that the other tabs hold."""
        taken = {ear_id for other in self.others(tab) for ear_id in self._shares[other].ear_ids}
        self._shares[tab] = _Share(frozenset(ear_ids) - taken, time.monotonic())
        return taken

    def others(self, tab: str) -> set[str]:
        """Return the open tabs other than this one."""
        earliest = time.monotonic() - _MAX_SILENCE_SECONDS
        return {other for other, share in self._shares.items() if share.asked_at >= earliest} - {tab}

    def close(self, tab: str) -> None:
        self._shares.pop(tab, None)
