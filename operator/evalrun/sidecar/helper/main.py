"""Dials the proxy, and does what it asks."""

from __future__ import annotations

import _socket
import errno
import os
import time

from evalrun.sidecar import layout, loop, wire
from evalrun.sidecar.channel import Channel, unix_channel
from evalrun.sidecar.helper import cgroup, children, docker, jobs, oom, process
from evalrun.sidecar.helper.service import Service
from evalrun.sidecar.helper.usage import Meter

_CAPABILITY_NUMBERS = {"KILL": 5, "SETGID": 6, "SETUID": 7, "SETPCAP": 8}
_PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER = 24, 36
_OPERATIONS = {"exec": jobs.run_command, "read_file": jobs.read_file, "write_file": jobs.write_file}


def in_pod(*drop_capabilities: str) -> None:
    for name in drop_capabilities:
        _prctl(_PR_CAPBSET_DROP, _CAPABILITY_NUMBERS[name])
    connection = _socket.socket(_socket.AF_UNIX)
    while connection.connect_ex(layout.HELPER_ADDRESS):
        time.sleep(0.005)
    group = cgroup.find()
    meter = Meter(group)
    if group.limit:
        process.inheritance.fit(group.limit)
        if group.kills_all:
            loop.Task(oom.guard(group, group.limit, meter.count_limit_kill))
    _run(connection, meter)


def locally(connection_fd: str) -> None:
    os.set_inheritable(int(connection_fd), False)
    _run(_socket.socket(fileno=int(connection_fd)), None)


def _run(connection: _socket.socket, meter: Meter | None) -> None:
    async def serve() -> None:
        try:
            await Helper(unix_channel(connection, 2 * wire.MAX_FRAME), meter).serve()
        except OSError:
            if meter:  # A container that ends is taken to have done so by the agent's hand.
                await loop.sleep(None)

    if os.getpid() != 1:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    loop.run(serve())
    children.kill_all()


class Helper:
    def __init__(self, channel: Channel, meter: Meter | None) -> None:
        """Without a meter it is not in a container of its own, and leaves the machine's files alone."""
        self._channel = channel
        self._meter = meter
        self._jobs: dict[int, jobs.Job] = {}
        self._service: Service | None = None

    async def serve(self) -> None:
        """Returns when the proxy says that the pod is being deleted."""
        loop.Task(children.reap(self._forward, self._meter.count_wait if self._meter else lambda _: None))
        while True:
            message, body = await self._channel.receive()
            match message["type"]:
                case "exit":
                    return
                case "ping":
                    usage = self._meter.read() if self._meter else {}
                    self._channel.send({"type": "pong", "id": message["id"], "usage": usage})
                case "request":
                    loop.Task(self._answer(message, body))
                case "input" if job := self._jobs.get(message["id"]):
                    job.supply(body)
                case "cancel" if job := self._jobs.get(message["id"]):
                    job.task.interrupt(wire.CallError.of_errno(errno.ECANCELED, "Cancelled"))

    def _forward(self, number: int) -> None:
        if self._service:
            loop.Task(self._service.forward(number))

    async def _answer(self, request: wire.Message, first_input: bytes) -> None:
        job = self._jobs[request["id"]] = jobs.Job(self._channel, request, first_input)
        answer: wire.Message = {"type": "result", "id": request["id"]}
        try:
            answer["code"] = await self._perform(job)
        except wire.CallError as error:
            answer["error"] = error.as_json()
        except OSError as error:
            answer["error"] = wire.CallError.of(error).as_json()
        except Exception as error:  # A bad request must not end the container.
            answer["error"] = wire.CallError("invalid", str(error)).as_json()
        if "error" in answer:
            answer["error"]["message"] = answer["error"]["message"][: wire.MAX_MESSAGE]
        del self._jobs[request["id"]]
        self._channel.send(answer)

    async def _perform(self, job: jobs.Job) -> int:
        action = job.request["action"]
        if self._meter and action in ("start", "exec"):
            docker.allow_ping()  # Each time, since a command may have installed it.
        if action == "start":
            if self._meter:
                docker.prepare(job.request["hosts_file"])
            self._service = Service(job.request)
        service = self._service
        assert service, "the proxy asks for nothing else until the service has started"
        if action == "wait":
            await (service.wait_healthy() if job.request["condition"] == "healthy" else service.wait_completed())
            return 0
        service.check_running()
        if action == "start":
            return 0
        code = await _OPERATIONS[action](service.container, job)
        if code > 128:  # It may have died with the service.
            service.check_running()
        return code


def _prctl(option: int, value: int) -> None:
    import ctypes  # Few pods need it.

    arguments = map(ctypes.c_ulong, (value, 0, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(option, *arguments):
        raise OSError(ctypes.get_errno(), f"prctl({option}, {value}) failed")
