"""Reasons why a worker can't run what the spec asks for."""

import os
import re

from evalrun.api.control import Problem

_SHORTEST_SECRET = 8


class RefusalError(Exception):
    def __init__(self, reason: str, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.lasting = lasting
        """No other try would fare better."""

    @property
    def problem(self) -> Problem:
        return Problem(reason=self.reason, message=without_secrets(str(self)))


def without_secrets(text: str) -> str:
    """Libraries quote keys in their errors. Any variable may be from a Secret, so all but local paths are hidden."""
    for name, value in sorted(os.environ.items(), key=lambda variable: -len(variable[1])):
        if len(value) >= _SHORTEST_SECRET and not os.path.exists(value):
            text = text.replace(value, f"${name}")
    return re.sub(r"(?<=://)[^/@\s]+@", "***@", text)
