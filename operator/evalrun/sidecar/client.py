"""The worker's client for one service's proxy."""

import asyncio
import re
import ssl
from pathlib import Path
from typing import Any, Literal

from evalrun.sidecar.calls import Calls, Resolve
from evalrun.sidecar.errors import CommandTimeout, NotHealthy, OutputLimit, SandboxEnded, SandboxLost, UnknownUser
from evalrun.sidecar.link import Endpoint, Message
from evalrun.sidecar.packing import pack

__all__ = [
    "CommandTimeout",
    "Endpoint",
    "NotHealthy",
    "OutputLimit",
    "SandboxClient",
    "SandboxEnded",
    "SandboxLost",
    "UnknownUser",
]

_FOREVER_SECONDS = 1e9
_RESTART_POLICY = re.compile(r"no|always|unless-stopped|on-failure(:[0-9]{1,9})?")
_HEALTH_FIELDS = {"test", "interval", "timeout", "retries", "start_period", "start_interval"}


class SandboxClient:
    """Connects on first use, and again whenever the connection breaks. A cancelled call's command goes on.

    `resolve` gives the addresses of names that are not in the sandbox's own table; without it they don't exist.
    """

    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext, attempt: str, resolve: Resolve | None = None) -> None:
        self._calls = Calls(endpoint, tls, attempt, resolve)

    async def fill_mount(self, index: int, source: Path) -> None:
        """Copies a file or a folder into a mount, with its modes and with links as links. Only before `start`."""
        batches = pack(source)
        while batch := await asyncio.to_thread(next, batches, b""):
            await self._call({"action": "fill", "index": index}, batch, str(source))

    async def start(
        self,
        *,
        argv: list[str],
        user: str,
        env: dict[str, str],
        cwd: str | None,
        init: bool,
        restart: str,
        health_check: dict[str, Any] | None,
        ulimits: dict[str, tuple[int, int]],
        group_add: list[str],
        keep_stdin_open: bool,
        hosts: dict[str, list[str]],
        hosts_file: dict[str, list[str]],
    ) -> None:
        """Starts the entrypoint, once the recorder has released the sandbox. Every call below waits for this one.

        The resolver answers for `hosts`, and `hosts_file` is added to /etc/hosts.
        """
        if not _RESTART_POLICY.fullmatch(restart):
            raise ValueError(f"{restart!r} is not a restart policy")
        if health_check and (missing := _HEALTH_FIELDS - health_check.keys()):
            raise ValueError(f"The health check lacks {', '.join(sorted(missing))}")
        process = {"argv": argv, "user": user, "env": env, "cwd": cwd, "ulimits": ulimits, "group_add": group_add}
        life = {"init": init, "restart": restart, "health_check": health_check, "keep_stdin_open": keep_stdin_open}
        await self._call({"action": "start", "hosts": hosts, "hosts_file": hosts_file, **process, **life})

    async def wait(self, condition: Literal["healthy", "completed"]) -> None:
        await self._call({"action": "wait", "condition": condition})

    async def exec(
        self,
        op: str,
        cmd: list[str],
        *,
        input: str | bytes | None,  # noqa: A002
        cwd: str | None,
        env: dict[str, str] | None,
        user: str | None,
        timeout: float | None,
        limit: int,
        options: dict[str, Any],
        span: str | None,
    ) -> tuple[int, bytes, bytes]:
        """The exit code, standard output and standard error. Of each stream, the last `limit` bytes."""
        if not cmd or not all(isinstance(word, str) for word in cmd):
            raise ValueError("A command is a list of one or more strings")
        if timeout is not None and not abs(timeout) < _FOREVER_SECONDS:  # A model may have chosen it. NaN too.
            timeout = None
        request = {"cmd": cmd, "cwd": cwd, "env": env, "timeout": timeout, "limit": limit, "options": options}
        result, output = await self._operate("exec", op, request, input, user, span, cmd[0])
        return result["code"], output[: result["split"]], output[result["split"] :]

    async def read_file(
        self, op: str, file: str, *, text: bool, user: str | None, limit: int, span: str | None
    ) -> bytes:
        """`text` only decides how the event shows the contents."""
        request = {"file": file, "text": text, "limit": limit}
        return (await self._operate("read_file", op, request, None, user, span, file))[1]

    async def write_file(
        self, op: str, file: str, contents: str | bytes, *, user: str | None, span: str | None
    ) -> None:
        await self._operate("write_file", op, {"file": file}, contents, user, span, file)

    def abort(self, error: Exception) -> None:
        """Fails all pending and later calls with the error."""
        self._calls.abort(error)

    async def close(self) -> None:
        await self._calls.close()

    async def _operate(
        self,
        action: str,
        op: str,
        request: Message,
        data: str | bytes | None,
        user: str | None,
        span: str | None,
        filename: str,
    ) -> tuple[Message, bytes]:
        kind = None if data is None else "text" if isinstance(data, str) else "binary"
        request = {"action": action, "op": op, "user": user, "span": span, "input": kind, **request}
        return await self._call(request, data.encode() if isinstance(data, str) else data or b"", filename)

    async def _call(self, request: Message, data: bytes = b"", filename: str | None = None) -> tuple[Message, bytes]:
        result, output = await self._calls.call(request, data)
        if "error" in result:
            raise _exception(result["error"], output.decode(errors="replace"), filename)
        return result, output


def _exception(error: Message, output: str, filename: str | None) -> Exception:
    message = error["message"]
    match error["type"]:
        case "timeout":
            return CommandTimeout(message, output)
        case "output_limit":
            return OutputLimit(message)
        case "unknown_user":
            return UnknownUser(message)
        case "not_healthy":
            return NotHealthy(message)
        case "exited" | "helper":
            return SandboxEnded(message, error["type"])
        case "lost" | "interrupted" | "cancelled":
            return SandboxLost(message)
        case "invalid":
            return ValueError(message)
        case _:
            return OSError(error["errno"], message, filename)
