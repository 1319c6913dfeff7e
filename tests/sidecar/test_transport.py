import asyncio
import dataclasses
import itertools
import os
import random
import socket
import ssl
import time
from contextlib import ExitStack, suppress

import pytest

from evalrun import pki
from evalrun.sidecar import link, local, tls, wire
from evalrun.sidecar.client import Endpoint, SandboxClient, SandboxLost
from evalrun.sidecar.feed import EventFeed, Target
from tests.sidecar.rig import CONTEXTS, CREDENTIALS, MIB, START, Relay, eventually


async def test_a_command_runs_once_though_its_connection_is_cut(processes, attach):
    async with Relay(processes.endpoint) as relay:
        box = await attach(relay.endpoint).start()
        call = asyncio.create_task(box.sh("mkfifo go; echo $$ >>pid; cat go"))
        await box.noted_pid()
        relay.cut()
        await box.sh("echo done >go")
        assert await call == "done"
        assert len((box.work / "pid").read_text().split()) == 1


async def test_everything_arrives_once_though_connections_are_cut_at_random_bytes(processes, attach, monkeypatch):
    monkeypatch.setattr(link, "_LONGEST_PAUSE", 0.001)
    chance = random.Random(1)
    budgets = (chance.randrange(chance.choice([5_000, 5_000, 900_000])) for _ in itertools.count())
    inputs = [os.urandom(size) for size in [0, 10, 1000, 40_000, 300_000, 2 * MIB] * 2]
    async with Relay(processes.endpoint, budgets) as relay:
        box = await attach(relay.endpoint).start()
        results = await asyncio.gather(*(box.exec("sh", "-c", "echo >>runs; cat", input=data) for data in inputs))
        assert results == [(0, data, b"") for data in inputs]
        assert (box.work / "runs").read_text() == "\n" * len(inputs)
        assert [record["result"] for record in await box.records()] == [0] * len(inputs)
        assert relay.connections > 20


async def test_half_an_input_never_runs(processes, attach):
    await attach(processes.endpoint).start()
    async with Relay(processes.endpoint, itertools.chain([MIB], itertools.repeat(0))) as relay:
        box = attach(relay.endpoint)
        call = asyncio.create_task(box.write("file", bytes(4 * MIB)))
        await eventually(lambda: relay.connections > 1)
        call.cancel()
        await box.client.close()
    assert await attach(processes.endpoint).records() == []
    assert not (box.work / "file").exists()


async def test_a_call_cancelled_while_disconnected_is_ended_on_reconnecting(processes, attach):
    async with Relay(processes.endpoint) as relay:
        box = await attach(relay.endpoint).start()
        call = asyncio.create_task(box.sh("echo $$ >pid; sleep 300"))
        await box.noted_pid()
        relay.cut()
        call.cancel()
        ended = await anext(
            each.record async for batch in box.feed.batches() for each in batch if "completed" in each.record
        )
        assert ended["metadata"]["evalrun"]["error"]["type"] == "cancelled"


async def test_results_are_dropped_once_the_client_has_them(box, processes):
    def spooled():
        with os.scandir(f"/proc/{processes.proxy.pid}/fd") as entries, suppress(FileNotFoundError):
            return any(os.readlink(entry).startswith(str(box.work.parent)) for entry in entries)

    call = asyncio.create_task(box.exec("sh", "-c", "mkfifo go; head -c 100000 /dev/zero; cat go"))
    await eventually(spooled)
    await box.sh("echo >go")
    await call
    await eventually(lambda: spooled() is False)


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(wire, "HEARTBEAT_SECONDS", 0.03)


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(link, "RECONNECT_SECONDS", 0.02)


async def test_a_silent_connection_is_replaced(processes, attach, quick_beats):
    async with Relay(processes.endpoint) as relay:
        box = await attach(relay.endpoint).start()
        relay.silence()
        assert await box.sh("echo x >>f; cat f") == "x"


async def test_a_silent_command_and_a_blocked_client_are_fine(puppet, quick_beats):
    proxy, box = await puppet()
    call = asyncio.create_task(box.exec("quiet"))
    request = await proxy.request()
    time.sleep(0.2)  # noqa: ASYNC251
    proxy.send({"type": "result", "id": request["id"], "code": 7})
    assert await call == (7, b"", b"")


async def test_a_proxy_that_never_listens_is_lost_when_the_budget_is_spent(attach, small_budget):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(SandboxLost, match="can't be reached"):
            await attach(Endpoint(*closed.getsockname(), "pod")).exec("true")


async def test_a_killed_proxy_is_lost_without_waiting_for_the_budget(box, processes, monkeypatch):
    monkeypatch.setattr(link, "RECONNECT_SECONDS", float("inf"))
    processes.proxy.kill()
    for call in (box.exec("true"), box.records()):
        with pytest.raises(SandboxLost):
            await call


async def test_a_restarted_proxy_is_lost(processes, attach, tmp_path):
    other = await local.spawn(tmp_path, CREDENTIALS.authority, CREDENTIALS.identities["sandbox"], "pod")
    async with Relay(processes.endpoint) as relay:
        box = await attach(relay.endpoint).start()
        relay.target = other.endpoint
        relay.cut()
        with pytest.raises(SandboxLost, match="restarted"):
            await box.exec("true")
    await other.stop()


async def test_only_the_right_role_pod_attempt_and_run_get_in(box, small_budget):
    foreign = pki.issue("another run")
    for endpoint, context, attempt, cause in [
        (dataclasses.replace(box.endpoint, pod_uid="old"), CONTEXTS["worker"], "attempt", "Another pod"),
        (box.endpoint, CONTEXTS["worker"], "second", "another attempt"),
        (box.endpoint, CONTEXTS["recorder"], "attempt", "can't be used as worker"),
        (box.endpoint, tls.client_context(foreign.authority, foreign.identities["worker"]), "attempt", "verify"),
        (box.endpoint, tls.client_context(CREDENTIALS.authority, foreign.identities["worker"]), "attempt", "reached"),
        (box.endpoint, ssl.create_default_context(cadata=CREDENTIALS.authority), "attempt", "reached"),
    ]:
        client = SandboxClient(endpoint, context, attempt)
        with pytest.raises(SandboxLost, match=cause):
            await client.start(**START)
        await client.close()
    feed = EventFeed(box.endpoint, CONTEXTS["worker"])
    with pytest.raises(SandboxLost, match="can't be used as recorder"):
        await feed.seal()
    await feed.close()
    assert await box.sh("echo undisturbed") == "undisturbed"


async def test_idle_strangers_are_capped_and_keep_nobody_out(held, processes):
    with ExitStack() as stack:
        for number in range(100):
            address = held.endpoint.host, held.endpoint.port
            stack.enter_context(socket.create_connection(address, source_address=(f"127.0.0.{number + 1}", 0)))
        box = await held.start()
        assert await box.sh("echo in") == "in"
        assert len(os.listdir(f"/proc/{processes.proxy.pid}/fd")) < 25


async def test_a_stranger_is_timed_out(puppet):
    proxy, _ = await puppet()
    reader, writer = await asyncio.open_connection(proxy.endpoint.host, proxy.endpoint.port)
    assert await reader.read() == b""
    writer.close()


async def test_isolation_is_proved_by_refusal_or_silence_and_never_by_an_answer(held):
    with socket.create_server(("127.0.0.1", 0)) as canary:
        target = Target("tcp", *canary.getsockname())
        assert (await held.feed.prove([target], 0.05), await held.feed.reaches(target)) == (["reached"], True)
    assert (await held.feed.prove([target], 0), await held.feed.reaches(target)) == (["blocked"], False)
    # With its queue full, a listener drops packets as a network policy does.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        assert await held.feed.prove([Target("tcp", *full.getsockname())], 0) == ["blocked"]
