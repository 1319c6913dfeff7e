"""Inspect's `SandboxEnvironment`, served by a service's proxy."""

import contextlib
import itertools
import shlex
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any, Literal, overload

from inspect_ai.event import SandboxEvent
from inspect_ai.log import transcript
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    current_span_id,
    sandboxenv,
)

from evalrun.sidecar.client import CommandTimeout, OutputLimit, UnknownUser
from evalrun.worker import attempt as attempts
from evalrun.worker.services import Service, start_services

PROVIDER = "evalrun"

_operation_ids = map(str, itertools.count(1))


@sandboxenv(name=PROVIDER)
class PodSandbox(SandboxEnvironment):
    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service
        self._client = service.client

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        return {service.name: cls(service) for service in await start_services(attempts.current.get())}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        """The recorder removes the pods, once the sample and its last event are on disk."""

    def default_polling_interval(self) -> float:
        return 0.05

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,  # noqa: A002
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        options: dict[str, Any] = {
            name: value for name, value in {"cwd": cwd, "env": env, "user": user}.items() if value
        }
        if timeout is not None:
            options["timeout"] = timeout
        if not timeout_retry:
            options["timeout_retry"] = False
        async with self._operation(action="exec", cmd=shlex.join(cmd), options=options) as operation:
            try:
                code, stdout, stderr = await self._client.exec(
                    operation,
                    cmd,
                    input=input,
                    cwd=cwd,
                    env=env,
                    user=user,
                    timeout=timeout,
                    limit=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                    options=options,
                    span=current_span_id(),
                )
            except CommandTimeout as error:
                message = f"Command timed out after {timeout} seconds"
                raise SandboxTimeoutError(message, error.output or None, reason="command") from None
            except UnknownUser as error:
                return ExecResult(False, 1, "", f"{error}\n")
        return ExecResult(code == 0, code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        async with self._operation(action="write_file", file=file) as operation:
            _check_file_user(user)
            await self._client.write_file(operation, file, contents, user=user, span=current_span_id())

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        async with self._operation(action="read_file", file=file) as operation:
            _check_file_user(user)
            try:
                data = await self._client.read_file(
                    operation, file, text=text, user=user, limit=limit, span=current_span_id()
                )
            except OutputLimit:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        pod, namespace = self._service.status.pod, self._service.attempt.namespace
        if namespace is None:
            raise NotImplementedError("a local sandbox is only a folder")
        shell = ["su", "-s", "/bin/sh", user] if user else ["sh"]
        command = shlex.join(["kubectl", "exec", "-it", "-n", namespace, pod, "-c", "sandbox", "--", *shell])
        return SandboxConnection(type=PROVIDER, command=command, container=pod)

    @contextlib.asynccontextmanager
    async def _operation(self, **described: Any) -> AsyncIterator[str]:
        """Yields the operation's id, and notes where in the transcript the proxy's record of it belongs."""
        attempt, operation, started = self._service.attempt, next(_operation_ids), datetime.now(UTC)
        try:
            async with self._service.blaming():
                try:
                    yield operation
                except CommandTimeout as error:
                    raise TimeoutError(str(error)) from None
                except UnknownUser as error:
                    raise SandboxUserUnsupportedError(str(error)) from None
        except BaseException as error:
            failure = {"type": type(error).__name__, "message": str(error)}
            event = SandboxEvent(
                timestamp=started,
                completed=datetime.now(UTC),
                output=f"{failure['type']}: {error}",
                metadata={"evalrun": {"operation": operation, "error": failure}},
                **described,
            )
            attempt.raised.append((transcript().history.event_count, event))
            raise
        attempt.returned[transcript().history.event_count] = operation


def _check_file_user(user: str | None) -> None:
    if user == "":  # It would mean the default user, who may have more rights than the caller meant.
        raise SandboxUserUnsupportedError("The user of a file operation must not be empty.")
