"""The budgets that decide when to try a sample again, and when to give up on it or on its log."""

from collections import Counter
from enum import StrEnum

from evalrun.api.sandbox import FOREIGN_POLICY, POLICY_CHANGED
from evalrun.api.wire import Json

MAX_FAULTS = 8
"""Attempts that a sample may lose to the infrastructure. High enough for hours on spot nodes."""

MAX_LONE_CRASHES = 3
"""Workers that a sample may take down while it is the only one on them."""


class Charge(StrEnum):
    """The budget that an attempt which didn't count is charged to. Suspending and cancelling are free."""

    ERROR = "error"
    FAULT = "fault"
    CRASH = "crash"
    LONE_CRASH = "lone crash"
    EXPOSURE = "exposure"
    """It has no limit: no sandbox starts until the network is closed again."""


def charge_for(fault: str) -> Charge:
    return Charge.EXPOSURE if fault in (FOREIGN_POLICY, POLICY_CHANGED) else Charge.FAULT


def is_spent(charges: Counter[Charge]) -> bool:
    return charges[Charge.FAULT] >= MAX_FAULTS or charges[Charge.LONE_CRASH] >= MAX_LONE_CRASHES


def is_suspect(charges: Counter[Charge]) -> bool:
    return _crashes(charges) > 1


def company(charges: Counter[Charge], concurrency: int) -> int:
    """How many samples may share a worker with this one, itself included.

    A crash says nothing about which sample caused it. One is forgiven; each further one quarters the
    company, until the guilty sample crashes alone and its neighbours have finished elsewhere.
    """
    return max(1, concurrency >> 2 * max(0, _crashes(charges) - 1))


def _crashes(charges: Counter[Charge]) -> int:
    return charges[Charge.CRASH] + charges[Charge.LONE_CRASH]


def too_many_errors(config: Json, errored: int, total: int) -> bool:
    """Inspect's `fail_on_error`, over the whole log."""
    threshold = config.get("fail_on_error")
    if threshold is False or not errored:
        return False
    if not threshold:
        return True
    return bool(errored >= (threshold * total if threshold < 1 else threshold))


def stops_early(config: Json) -> bool:
    """Whether too many errors end the log at once, or only mark it when it ends."""
    return not (config.get("continue_on_fail") or config.get("score_on_error"))
