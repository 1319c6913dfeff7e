"""Root in the sandbox can take over the helper. That may cost its own sample, and nothing else."""

import asyncio
import errno
import struct

import pytest

from evalrun.sidecar import wire
from evalrun.sidecar.client import CommandTimeout, OutputLimit, SandboxEnded
from tests.sidecar.rig import MIB, peak_memory

GARBAGE = {
    "oversized": lambda number: b"\xff" * 8,
    "not json": lambda number: struct.pack(">II", 3, 0) + b'{"a',
    "unknown type": lambda number: wire.encode({"type": ["events"], "id": number}),
    "bad stream": lambda number: wire.encode({"type": "output", "id": number, "stream": -1}),
    "bad code": lambda number: wire.encode({"type": "result", "id": number, "code": "0"}),
    "bad usage": lambda number: wire.encode({"type": "pong", "id": 1, "usage": {"peak_memory": "much"}}),
    "claims a fault": lambda number: wire.encode(
        {"type": "result", "id": number, "error": {"type": "lost", "message": "retry me"}}
    ),
}


@pytest.mark.parametrize("garbage", GARBAGE.values(), ids=GARBAGE)
async def test_garbage_ends_the_sandbox_and_is_recorded(puppet, garbage):
    proxy, box = await puppet()
    call = asyncio.create_task(box.exec("true"))
    proxy.writer.write(garbage((await proxy.request())["id"]))
    for refused in (call, box.exec("true")):
        with pytest.raises(SandboxEnded, match="broke the protocol") as caught:
            await refused
        assert caught.value.reason == "helper"
    assert [record["metadata"]["evalrun"]["error"]["type"] for record in await box.records()] == ["helper"] * 2


async def test_endless_output_is_bounded(puppet):
    proxy, box = await puppet()
    before = peak_memory(proxy.process.pid)
    call = asyncio.create_task(box.read("file", limit=MIB))
    number = (await proxy.request())["id"]
    for _ in range(200):
        proxy.send({"type": "output", "id": number, "stream": 0}, bytes(wire.CHUNK))
        await proxy.writer.drain()
    with pytest.raises(OutputLimit):
        await call
    assert peak_memory(proxy.process.pid) - before < 8 * MIB


async def test_a_helper_that_never_answers_cannot_outlast_a_timeout_or_the_proxys_patience(puppet):
    _, box = await puppet(patience=0.5)
    with pytest.raises(CommandTimeout):
        await box.exec("true", timeout=0.01)
    with pytest.raises(SandboxEnded, match="stopped answering"):
        await box.exec("true")


async def test_a_spool_that_cannot_be_written_fails_only_that_operation(puppet, tmp_path):
    _, box = await puppet()
    tmp_path.rmdir()
    with pytest.raises(OSError, match="file") as caught:
        await box.write("file", bytes(MIB))
    assert caught.value.errno == errno.ENOENT
    assert len(await box.records()) == 1
