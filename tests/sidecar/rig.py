"""Real proxies and helpers as local processes, with a worker's client and a recorder's feed attached."""

import asyncio
import itertools
import os
import socket
import sys
from pathlib import Path

import pytest

from evalrun import pki
from evalrun.sidecar import layout, tls, wire
from evalrun.sidecar.client import CommandTimeout, Endpoint, SandboxClient
from evalrun.sidecar.feed import EventFeed

CREDENTIALS = pki.issue("run")
CONTEXTS = {role: tls.client_context(CREDENTIALS.authority, pem) for role, pem in CREDENTIALS.identities.items()}
MIB = 1024 * 1024
START = {
    "argv": [],
    "user": "",
    "env": {},
    "cwd": None,
    "init": True,
    "restart": "no",
    "health_check": None,
    "ulimits": {},
    "group_add": [],
    "keep_stdin_open": False,
    "hosts": {},
    "hosts_file": {},
}

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can change user or make namespaces")


class Rig:
    def __init__(self, endpoint, folder, resolve=None):
        self.endpoint, self.work = endpoint, folder / "work"
        self.client = SandboxClient(endpoint, CONTEXTS["worker"], "attempt", resolve)
        self.feed = EventFeed(endpoint, CONTEXTS["recorder"])
        self._ops = (f"op{number}" for number in itertools.count(1))

    async def start(self, **settings):
        await self.feed.release()
        await self.client.start(**START | settings)
        return self

    async def exec(self, *cmd, **settings):
        unset = dict.fromkeys(["input", "cwd", "env", "user", "timeout", "span"])
        return await self.client.exec(
            next(self._ops), list(cmd), **unset | {"limit": 10 * MIB, "options": {}} | settings
        )

    async def sh(self, script, **settings):
        """The output of a script that must succeed."""
        code, stdout, stderr = await self.exec("sh", "-c", script, **settings)
        assert code == 0, stderr
        return stdout.decode().strip()

    async def lines_before_timeout(self, script, count):
        """A busy machine is given longer to write them."""
        for timeout in (0.15, 2, 20):
            with pytest.raises(CommandTimeout) as caught:
                await self.sh(script, timeout=timeout)
            if len(lines := caught.value.output.splitlines()) == count:
                return lines
        pytest.fail(f"the script wrote {lines}")

    async def read(self, file, text=False, user=None, limit=100 * MIB):
        return await self.client.read_file(next(self._ops), str(file), text=text, user=user, limit=limit, span=None)

    async def write(self, file, contents, user=None):
        await self.client.write_file(next(self._ops), str(file), contents, user=user, span=None)

    async def records(self):
        """Seals the sandbox, and gives each operation's last record."""
        await self.feed.seal()
        records = {}
        async for batch in self.feed.batches():
            records |= {event.op: event.record for event in batch}
            self.feed.acknowledge(batch[-1].seq)
        return list(records.values())

    async def noted_pid(self, name="pid"):
        path = self.work / name
        await eventually(lambda: path.exists() and path.read_text().endswith("\n"))
        return int(path.read_text())

    async def close(self):
        await self.client.close()
        await self.feed.close()


async def eventually(holds):
    async with asyncio.timeout(20):
        while not holds():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def peak_memory(pid):
    return next(
        int(line.split()[1]) * 1024 for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "VmHWM" in line
    )


HASTY_PROXY = """
import _socket, sys
sys.path.append(sys.argv[1])
from evalrun.sidecar import loop, wire
from evalrun.sidecar.proxy import door, events, helper_link, main, sandbox

wire.HEARTBEAT_SECONDS, sandbox.OVERTIME_SECONDS, helper_link.PATIENCE_SECONDS = 0.02, 0.05, float(sys.argv[2])
door.HANDSHAKE_SECONDS = 0.2
listener, helper, dns = (_socket.socket(fileno=int(fd)) for fd in sys.argv[4:])

async def connected():
    return helper

loop.run(main.Proxy(connected(), sys.argv[3], sys.argv[3]).serve(listener, dns))
"""


class PuppetProxy:
    """A proxy with short timers and a resolver, whose helper is played by the test."""

    async def launch(self, folder, patience):
        proxy_end, helper_end = socket.socketpair()
        dns = socket.socket(type=socket.SOCK_DGRAM)
        dns.bind(("127.0.0.1", 0))
        with proxy_end, dns, socket.create_server(("127.0.0.1", 0)) as listener:
            fds = [listener.fileno(), proxy_end.fileno(), dns.fileno()]
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-IS", "-c", HASTY_PROXY, Path(wire.__file__).parents[2], str(patience), folder),
                *map(str, fds),
                pass_fds=fds,
                env={
                    layout.CA_ENV: CREDENTIALS.authority,
                    layout.IDENTITY_ENV: CREDENTIALS.identities["sandbox"],
                    layout.POD_UID_ENV: "pod",
                },
            )
            self.endpoint, self.dns = Endpoint(*listener.getsockname(), "pod"), dns.getsockname()
        self._reader, self.writer = await asyncio.open_unix_connection(sock=helper_end)
        self._decoder, self._requests = wire.Decoder(wire.MAX_FRAME), []

    async def request(self):
        while not self._requests:
            data = await self._reader.read(MIB)
            assert data, "the proxy hung up"
            self._requests += [message for message, _ in self._decoder.feed(data) if message["type"] == "request"]
        return self._requests.pop(0)

    def send(self, message, body=b""):
        self.writer.write(wire.encode(message, body))

    async def stop(self):
        self.writer.transport.abort()
        self.process.kill()
        await self.process.wait()


class Relay:
    """Passes TCP through to a proxy, and cuts each connection after the next number of bytes in `budgets`."""

    def __init__(self, target, budgets=()):
        self.target, self._budgets = target, iter(budgets)
        self.connections = 0
        self._writers = []
        self._silenced = set()

    async def __aenter__(self):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1")
        self.endpoint = Endpoint(*self.server.sockets[0].getsockname(), self.target.pod_uid)
        return self

    async def __aexit__(self, *_):
        self.server.close()
        self.cut()

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    def silence(self):
        """Open connections stay open, but carry nothing more."""
        self._silenced.update(self._writers)

    async def _serve(self, reader, writer):
        self.connections += 1
        left = next(self._budgets, float("inf"))
        far_reader, far_writer = await asyncio.open_connection(self.target.host, self.target.port)
        self._writers += [writer, far_writer]

        async def carry(source, sink):
            nonlocal left
            try:
                while left > 0 and (data := await source.read(65536)) and not sink.is_closing():
                    if sink not in self._silenced:
                        sink.write(data[: max(0, min(len(data), left))])
                        left -= len(data)
                        await sink.drain()
            except OSError:
                pass
            writer.close()
            far_writer.close()

        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))
