"""Proves that the pod's network policy is in force, by failing to reach servers that are known to answer."""

from __future__ import annotations

import _socket
import errno
import sys
from time import monotonic

from evalrun.sidecar import layout, loop
from evalrun.sidecar.system import Ignore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    Target = tuple[str, str, int]
    """`tcp` or `dns`, an IP address and a port."""

_ATTEMPTS, _STAGGER_SECONDS = 3, 0.01  # One lost packet is no proof.
_LEAST_SILENCE, _ROUND_TRIPS = 0.1, 20
_RETRY_SECONDS = 0.02
_GLANCE_SECONDS, _GLANCE_ROUND_TRIPS = 0.002, 3
_REJECTED = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EPERM, errno.EACCES)
_SILENT = (errno.EINPROGRESS, errno.EALREADY, errno.EAGAIN)
_RTT_OFFSET = 68  # Of `tcpi_rtt`, in microseconds, in Linux's `struct tcp_info`.


def round_trip(connection: _socket.socket) -> float:
    info = connection.getsockopt(_socket.IPPROTO_TCP, _socket.TCP_INFO, _RTT_OFFSET + 4)
    return int.from_bytes(info[_RTT_OFFSET:], sys.byteorder) / 1e6


async def prove(targets: Sequence[Target], seconds: float, round_trip: float) -> list[str]:
    """For each target, `blocked`, `reached` or `unknown`: as soon as all are blocked, or else after `seconds`."""
    deadline = monotonic() + seconds
    while True:
        outcomes = ["unknown"] * len(targets)
        with Ignore(OSError):  # Failing to make a socket proves nothing.
            outcomes = await _try_all(targets, max(_LEAST_SILENCE, _ROUND_TRIPS * round_trip))
        if set(outcomes) <= {"blocked"} or monotonic() >= deadline:
            return outcomes
        await loop.sleep(_RETRY_SECONDS)


async def reaches(target: Target, round_trip: float) -> bool:
    with Ignore(OSError):
        probe = _Probe(target)
        try:
            await loop.sleep(min(_GLANCE_SECONDS + _GLANCE_ROUND_TRIPS * round_trip, _LEAST_SILENCE))
            return probe.outcome() == "reached"
        finally:
            probe.socket.close()
    return False


async def _try_all(targets: Sequence[Target], silence: float) -> list[str]:
    rounds: list[list[_Probe]] = []
    try:
        for wait in [_STAGGER_SECONDS] * (_ATTEMPTS - 1) + [silence]:
            rounds.append([])
            rounds[-1].extend(map(_Probe, targets))
            await loop.sleep(wait)
            outcomes = [{probe.outcome() for probe in probes} for probes in zip(*rounds, strict=True)]
            if not any(each == {"silent"} for each in outcomes):
                break
        return ["reached" if "reached" in each else "unknown" if "unknown" in each else "blocked" for each in outcomes]
    finally:
        for probes in rounds:
            for probe in probes:
                probe.socket.close()


class _Probe:
    def __init__(self, target: Target) -> None:
        protocol, host, port = target
        self._address, self._is_query = (host, port), protocol == "dns"
        family = _socket.AF_INET6 if ":" in host else _socket.AF_INET
        self.socket = _socket.socket(family, _socket.SOCK_DGRAM if self._is_query else _socket.SOCK_STREAM)
        self.socket.setblocking(False)
        self._state = self.socket.connect_ex(self._address)
        if self._is_query and not self._state:
            self._state = _errno_of(lambda: self.socket.send(layout.DNS_PROBE)) or errno.EAGAIN

    def outcome(self) -> str:
        # Connecting again tells how the first try went, however late this process gets to ask.
        if self._state in _SILENT:
            self._state = (
                _errno_of(lambda: self.socket.recv(1)) if self._is_query else self.socket.connect_ex(self._address)
            )
        if self._state in (0, errno.EISCONN):
            return "reached"
        return "silent" if self._state in _SILENT else "blocked" if self._state in _REJECTED else "unknown"


def _errno_of(call: Callable[[], object]) -> int:
    try:
        call()
    except OSError as error:
        return error.errno or errno.EIO
    return 0
