"""The tokens of model calls that no finished attempt accounts for: those of attempts that are running or were lost."""

from collections.abc import Iterable

from evalrun.api.wire import Json, encode
from evalrun.recorder import records
from evalrun.recorder.buffer import Buffer


class Spending:
    def __init__(self, buffer: Buffer) -> None:
        self.tokens = 0
        self._buffer = buffer
        self._calls: dict[str, dict[str, int]] = {}  # Tokens by attempt and event.

    async def load(self) -> None:
        query = "SELECT attempt, key, coalesce(usage ->> 'total_tokens', 0) FROM calls"
        for attempt, key, tokens in await self._buffer.read(query):
            self._calls.setdefault(attempt, {})[key] = tokens
            self.tokens += tokens

    def open(self, attempt: str) -> None:
        self._calls.setdefault(attempt, {})

    def count(self, attempt: str, events: Iterable[tuple[str, Json]]) -> None:
        if (calls := self._calls.get(attempt)) is None:
            return
        for key, event in events:
            paid = event.get("event") == "model" and event.get("cache") != "read"
            if paid and (usage := event.get("output", {}).get("usage")):
                self.tokens += usage.get("total_tokens", 0) - calls.get(key, 0)
                calls[key] = usage.get("total_tokens", 0)
                row = attempt, key, event["model"], encode(usage).decode()
                self._buffer.write(("INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?)", row))

    def settle(self, attempt: str, usage: Json) -> None:
        """Inspect's own total takes the place of the attempt's calls. A sample too large to log has none."""
        if self._calls.get(attempt) and not records.tokens(usage):
            return
        if calls := self._calls.pop(attempt, None):
            self.tokens -= sum(calls.values())
            self._buffer.write(("DELETE FROM calls WHERE attempt = ?", (attempt,)))
