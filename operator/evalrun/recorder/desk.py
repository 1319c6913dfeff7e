"""Answers the workers' calls. Nothing is acknowledged before it is on disk."""

from itertools import groupby

from evalrun.api import wire
from evalrun.recorder import pool, scores
from evalrun.recorder.attempts import Attempt
from evalrun.recorder.policy import Charge
from evalrun.recorder.run import LONG_POLL_SECONDS, Run


class Desk:
    """Each public method is an endpoint. It takes the calling worker's UID and the message."""

    def __init__(self, run: Run, local: bool) -> None:
        self._run = run
        self._ledger = run.ledger
        self._buffer = run.ledger.buffer
        self._local = local

    async def hello(self, worker: str, _: wire.Nothing) -> wire.Welcome:
        pins = {key[4:]: value for key, value in self._ledger.facts.items() if key.startswith("pin/")}
        await self._buffer.write()
        return wire.Welcome(config=self._run.config, local=self._local, pins=pins, selected=bool(self._ledger.logs))

    async def heartbeat(self, worker: str, beat: wire.Heartbeat) -> None:
        heard = self._run.crew[worker]
        heard.index, heard.silent = beat.index, 0

    async def pin(self, worker: str, pin: wire.Pin) -> wire.Pin:
        value = self._ledger.facts.get(f"pin/{pin.key}", pin.value)
        self._ledger.remember(f"pin/{pin.key}", value)
        await self._buffer.write()
        return wire.Pin(key=pin.key, value=value)

    async def store(self, worker: str, sources: wire.Sources) -> None:
        await self._buffer.write(*(pool.store(key, text.encode()) for key, text in sources.texts.items()))

    async def fetch(self, worker: str, sources: wire.Sources) -> wire.Sources:
        rows = await pool.fetch(self._buffer, list(sources.texts))
        return wire.Sources(texts={key: pool.decompress(data).decode() for key, data in rows.items()})

    async def select(self, worker: str, offer: wire.Selection) -> wire.Selection | None:
        if not self._ledger.logs:
            self._ledger.select(offer)
            self._run.attempts.refill()
            self._run.wake()
        await self._buffer.write()
        return self._ledger.selection()

    async def fail(self, worker: str, failure: wire.Failure) -> None:
        crew = self._run.crew
        if failure.lasting:
            self._run.fail(failure.cause)
        else:
            crew[worker].index = failure.index
            crew.fail(crew[worker], failure.cause)
            self._run.wake()
        await self._buffer.write()

    async def poll(self, uid: str, poll: wire.Poll) -> wire.Orders:
        worker = self._run.crew[uid]
        if not worker.loaded:
            self._run.crew.welcome(worker, poll.index)
            self._ledger.remember(f"worker/{uid}", poll.name)
            self._run.wake()
        await self._run.changed.until(lambda: self._orders(uid, poll) != wire.Orders(), LONG_POLL_SECONDS)
        orders = self._orders(uid, poll)
        await self._buffer.write()
        return orders

    async def events(self, worker: str, batch: wire.Events) -> None:
        for attempt, pairs in groupby(batch.events, key=lambda pair: pair[0]):
            events = [(event["uuid"], event) for _, event in pairs]
            self._ledger.add_events(attempt, None, events)
            self._ledger.unscored.count(attempt, events)
        await self._buffer.write()

    async def verdict(self, worker: str, silence: wire.Silence) -> wire.Verdict:
        attempt = self._run.attempts.live.get(silence.attempt)
        if not attempt or not attempt.sandbox:
            return wire.Verdict(ended=None)
        return wire.Verdict(ended=await attempt.sandbox.verdict(silence.service, silence.proxy_answers, silence.detail))

    async def abandon(self, worker: str, given_up: wire.Abandon) -> None:
        if (attempt := self._run.attempts.live.get(given_up.attempt)) and not attempt.ending:
            cause = attempt.sandbox and attempt.sandbox.fault
            self._run.attempts.fault(attempt, cause or given_up.cause)
        await self._buffer.write()

    async def finish(self, worker: str, finish: wire.Finish) -> None:
        await self._run.attempts.finish(finish)
        self._run.crew.forgive(self._run.crew[worker])

    async def scores(self, worker: str, request: wire.ScoresRequest) -> wire.Scores:
        await self._buffer.write()
        return wire.Scores(page=await scores.page(self._buffer, request.log, request.after))

    async def summarize(self, worker: str, summary: wire.Summary) -> None:
        self._ledger.summarize(summary)
        await self._buffer.write()

    def _orders(self, uid: str, poll: wire.Poll) -> wire.Orders:
        run, holding = self._run, set(poll.holding)
        own = {attempt.id: attempt for attempt in run.attempts.live.values() if attempt.worker == uid}
        first = next(iter(run.crew.available()), None)
        summarize = [log.index for log in run.unsummarized()] if first and first.uid == uid else []
        return wire.Orders(
            claims=[
                self._claim(each) for each in own.values() if each.id not in holding and each.ready and not each.ending
            ],
            revoked=[attempt for attempt in poll.holding if attempt not in own],
            stops={each.id: each.stop for each in own.values() if each.stop and each.id not in poll.stopped},
            summarize=[index for index in summarize if index not in poll.summarizing],
            retire=poll.index >= run.crew.wanted and not own,
        )

    def _claim(self, attempt: Attempt) -> wire.Claim:
        key, sandbox = attempt.key, attempt.sandbox
        allowed = self._ledger.logs[key.log].config.get("retry_on_error") or 0
        services = sandbox.services if sandbox else []
        return wire.Claim(
            attempt=attempt.id,
            log=key.log,
            position=key.position,
            epoch=key.epoch,
            last_try=self._ledger.charges(key)[Charge.ERROR] >= allowed,
            services=services,
            ports={service.name: self._run.backend.port(service) for service in services},
            gateway=sandbox.status.gateway if sandbox and sandbox.status else None,
        )
