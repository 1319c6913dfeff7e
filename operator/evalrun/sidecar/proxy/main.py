"""Opens the proxy's sockets, hands each authenticated connection to its role's desk, and shuts down."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`.
import _socket
import os
import resource

from evalrun.sidecar import layout, loop, tls, wire
from evalrun.sidecar.channel import Channel
from evalrun.sidecar.proxy.dns import Resolver
from evalrun.sidecar.proxy.door import Door, TlsStream, accept
from evalrun.sidecar.proxy.helper_link import HelperLink
from evalrun.sidecar.proxy.recorder_desk import RecorderDesk
from evalrun.sidecar.proxy.sandbox import Sandbox
from evalrun.sidecar.proxy.worker_desk import WorkerDesk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable

_BACKLOG = 4096
_FAREWELL_SECONDS = 0.5  # For the recorder to commit what was running when the pod was told to stop.
_STOPPING = "The sandbox's pod is being stopped"


def in_pod() -> None:
    helper_listener = _socket.socket(_socket.AF_UNIX)
    helper_listener.bind(layout.HELPER_ADDRESS)
    helper_listener.listen(0)
    dns = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    dns.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)  # So a server of the task's can bind all addresses.
    dns.bind(layout.DNS_ADDRESS)
    try:
        listener = _socket.socket(_socket.AF_INET6)
        listener.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
    except OSError:  # The kernel has no IPv6.
        listener = _socket.socket(_socket.AF_INET)
    listener.bind(("", layout.PROXY_PORT))
    listener.listen(_BACKLOG)
    loop.run(Proxy(_accept_once(helper_listener), layout.SHARED_DIR, layout.SPOOL_DIR).serve(listener, dns))
    # If every container exits with 0, the kubelet calls an evicted pod Succeeded, and drops why it evicted it.
    os._exit(143)


def locally(listener_fd: str, helper_fd: str, folder: str) -> None:
    async def connected() -> _socket.socket:
        return _socket.socket(fileno=int(helper_fd))

    async def stop_with_parent() -> None:
        await loop.readable(0)  # The parent holds the other end, and never writes.
        _signal.raise_signal(_signal.SIGTERM)

    loop.Task(stop_with_parent())
    loop.run(Proxy(connected(), folder, folder).serve(_socket.socket(fileno=int(listener_fd)), None))


async def _accept_once(listener: _socket.socket) -> _socket.socket:
    """Nothing of the task's runs before the helper has dialled, so the first to dial is the helper."""
    await loop.readable(listener.fileno())
    connection, _ = accept(listener)
    listener.close()
    return connection


class Proxy:
    def __init__(self, helper: Awaitable[_socket.socket], shared_folder: str, spool_folder: str) -> None:
        self._pod_uid = os.environ[layout.POD_UID_ENV]
        self._welcome = {"type": "welcome", "instance": os.urandom(8).hex()}
        self._helper = HelperLink(helper)
        self._sandbox = Sandbox(self._helper, shared_folder)
        self._workers = WorkerDesk(self._sandbox, spool_folder)
        self._recorders = RecorderDesk(self._sandbox, self._helper, spool_folder)
        self._channels: set[Channel] = set()

    async def serve(self, listener: _socket.socket, dns: _socket.socket | None) -> None:
        terminated = loop.signal_pipe(_signal.SIGTERM)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        context = tls.bare_server_context(os.environ[layout.CA_ENV], os.environ[layout.IDENTITY_ENV])
        listener.setblocking(False)
        loop.Task(Door(listener, context, self._admit).serve())
        if dns:
            self._sandbox.on_start = lambda: self._serve_names(dns)
        loop.Task(self._beat())
        await loop.readable(terminated)
        await self._stop()

    def _serve_names(self, dns: _socket.socket) -> None:
        if self._sandbox.hosts or self._workers.resolves:
            dns.setblocking(False)
            loop.Task(Resolver(dns, self._sandbox, self._workers).serve())
        else:  # As under Docker, a container with no network has no resolver, and port 53 is free.
            dns.close()

    async def _admit(self, stream: TlsStream) -> None:
        channel = Channel(stream, wire.MAX_FRAME)
        self._channels.add(channel)
        try:
            hello, _ = await channel.receive()
            if hello["pod_uid"] != self._pod_uid:
                raise wire.CallError("lost", "Another pod has taken the sandbox's address")
            if hello["role"] != stream.role:
                raise wire.CallError("lost", f"A certificate for the {stream.role} can't be used as {hello['role']}")
            if stream.role == "worker":
                await self._workers.serve(channel, hello, self._welcome)
            elif stream.role == "recorder":
                await self._recorders.serve(channel, hello, self._welcome, stream.round_trip)
        except wire.CallError as error:
            channel.send({"type": "lost", "message": str(error)})
        except (wire.FrameError, KeyError, TypeError, ValueError) as error:
            channel.send({"type": "lost", "message": f"The proxy could not understand its client: {error!r}"})
        finally:
            self._channels.remove(channel)
            channel.close()

    async def _beat(self) -> None:
        """Clients need not answer, so one whose event loop is blocked loses nothing."""
        while True:
            await loop.sleep(wire.HEARTBEAT_SECONDS)
            for channel in self._channels:
                if channel.idle:
                    channel.send({"type": "beat"})

    async def _stop(self) -> None:
        self._recorders.doomed = not self._sandbox.finished
        self._sandbox.seal(_STOPPING)
        self._helper.dismiss()
        with loop.Timeout(_FAREWELL_SECONDS):
            await self._sandbox.events.changed.until(lambda: self._sandbox.finished)
            if self._recorders.connected:
                await self._sandbox.events.emptied()
        for channel in self._channels:
            channel.send({"type": "lost", "message": _STOPPING})
