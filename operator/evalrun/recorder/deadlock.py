"""The scheduler places pods one by one, so sandboxes of several pods can each hold part of the room that one needs."""

from evalrun.recorder.attempts import Attempt
from evalrun.recorder.ledger import Ledger

PATIENCE_SECONDS = 10
"""For the room of finished samples to come free. It doubles whenever making way for a sandbox hasn't helped it."""
TURN_SECONDS = 30
"""The longest that no other sandbox is asked for. An autoscaler must see the whole demand again."""


class Deadlock:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._since: float | None = None
        self._favoured: Attempt | None = None
        self._turns, self._turn_began = 0, 0.0

    def in_the_way(self, live: list[Attempt], now: float) -> list[Attempt]:
        """The attempts to withdraw, so that the oldest gets its turn."""
        stuck = list(filter(_is_unschedulable, live))
        moving = any(attempt.sandbox and not attempt.sandbox.waiting for attempt in live)
        if moving or len(stuck) < 2 or not any(map(self._has_several_pods, stuck)):
            self._since = None
            return []
        oldest, *others = stuck
        turns = self._turns if oldest is self._favoured else 0
        self._since = self._since or now
        if now - self._since < PATIENCE_SECONDS * 2**turns:
            return []
        self._favoured, self._turns, self._turn_began, self._since = oldest, turns + 1, now, None
        return others

    def holds_back(self, now: float) -> bool:
        """Whether a new sandbox would take the room that was just made."""
        return bool(self._favoured and _is_unschedulable(self._favoured) and now - self._turn_began < TURN_SECONDS)

    def _has_several_pods(self, attempt: Attempt) -> bool:
        spec = self._ledger.shapes[attempt.group.shape or ""]
        return len(spec.services) > 1 or bool(spec.domains)


def _is_unschedulable(attempt: Attempt) -> bool:
    return bool(attempt.sandbox and (cause := attempt.sandbox.waiting) and cause.reason == "Unschedulable")
