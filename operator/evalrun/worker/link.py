"""A worker's calls to its recorder. Each is repeated until it is answered, so a recorder's restart goes unnoticed."""

import asyncio
import contextlib
import io
import json
import os
import ssl
import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import TypeVar

import aiohttp
import structlog

from evalrun.api import wire
from evalrun.api.base import Model
from evalrun.api.names import Role
from evalrun.sidecar import layout, tls

log = structlog.get_logger()

M = TypeVar("M", bound=Model)

# The recorder answers a poll within 20 s. Only a full volume or a dead node makes it take longer than this.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=2, sock_read=60)


class TooLargeError(Exception):
    """The recorder would refuse the message."""


@dataclass(frozen=True)
class Identity:
    """Who this worker is, and how it proves that."""

    uid: str
    name: str
    index: int
    recorder: str
    authority: str
    certificate: str

    @classmethod
    def from_environment(cls) -> "Identity":
        env = os.environ
        return cls(
            uid=env["EVALRUN_WORKER_UID"],
            name=env["EVALRUN_WORKER_NAME"],
            index=int(env["EVALRUN_WORKER_INDEX"]),
            recorder=env["EVALRUN_RECORDER"],
            authority=env[layout.CA_ENV],
            certificate=env[layout.IDENTITY_ENV],
        )

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return tls.client_context(self.authority, self.certificate)


class Link:
    def __init__(self, identity: Identity, session: aiohttp.ClientSession) -> None:
        self.identity = identity
        self._session = session

    async def tell(self, name: str, message: Model) -> None:
        await self.ask(name, message, wire.Nothing)

    async def ask(self, name: str, message: Model, answer: type[M]) -> M:
        return answer.model_validate(json.loads(await self.send(name, wire.encode(message))))

    async def send(self, name: str, body: bytes) -> bytes:
        url = f"{self.identity.recorder}/{Role.WORKER}/{name}"
        if len(body) > wire.MAX_MESSAGE_BYTES:
            raise TooLargeError(f"{len(body) >> 20} MiB of JSON is over the limit of {wire.MAX_MESSAGE_BYTES >> 20}")
        failures = 0
        while True:
            try:
                async with self._session.post(
                    url, data=io.BytesIO(body), server_hostname=Role.RECORDER.value
                ) as response:
                    content = await response.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                if (failures := failures + 1) == 20:
                    log.warning("the recorder doesn't answer; still trying", call=name, error=repr(error))
                await asyncio.sleep(min(0.05 * failures, 1))
                continue
            if response.status == HTTPStatus.REQUEST_TIMEOUT:
                continue
            if response.status != HTTPStatus.OK:
                raise RuntimeError(f"the recorder refused {name} with {response.status}: {content.decode()}")
            return content


@contextlib.asynccontextmanager
async def connect(identity: Identity) -> AsyncIterator[Link]:
    connector = aiohttp.TCPConnector(ssl=identity.tls, limit=0)
    headers = {wire.WORKER_HEADER: identity.uid}
    async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=_TIMEOUT) as session:
        yield Link(identity, session)


def keep_lease(identity: Identity) -> None:
    """On a thread of its own, because a task's code may block the event loop for minutes and still be alive."""

    async def beat() -> None:
        message = wire.Heartbeat(index=identity.index)
        async with connect(identity) as link:
            while True:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(link.tell("heartbeat", message), 2 * wire.HEARTBEAT_SECONDS)
                await asyncio.sleep(wire.HEARTBEAT_SECONDS)

    threading.Thread(target=lambda: asyncio.run(beat()), name="lease", daemon=True).start()
