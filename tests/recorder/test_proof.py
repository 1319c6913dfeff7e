"""A local sandbox reaches whatever listens on this machine, so a server that is closed stands in for a policy."""

import asyncio
import contextlib
import socket

import pytest

from evalrun.recorder import gateway, proof
from tests.recorder.scene import scene

LOOPBACK = "127.0.0.1"


@pytest.fixture
def closed():
    """A port that refuses, until it is told to listen."""
    with socket.socket() as bound:
        bound.bind((LOOPBACK, 0))
        yield bound


@contextlib.asynccontextmanager
async def resolver():
    class Echo(asyncio.DatagramProtocol):
        def datagram_received(self, data, address):
            transport.sendto(data, address)

    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(Echo, (LOOPBACK, 0))
    with contextlib.closing(transport):
        yield transport.get_extra_info("sockname")


async def test_a_sandbox_that_reaches_the_resolver_fails_the_run_by_name(tmp_path, monkeypatch, closed):
    monkeypatch.setattr(proof, "PROOF_SECONDS", 0)
    async with resolver() as address:
        wanted = proof.Proof(proof.canary(*closed.getsockname()), [proof.resolver(*address)])
        async with scene(tmp_path, 1, proof=wanted) as it:
            outcome = (await it.until(lambda report: report.state == "failed")).outcome
    assert outcome.reason == "IsolationNotEnforced"
    assert all(
        words in outcome.message for words in ("cluster's DNS at 127.0.0.1", "dns in the chart's isolation.waive")
    )


async def test_a_resolver_that_is_down_is_told_from_one_that_answers():
    async with resolver() as address:
        assert await proof.resolver(*address).silence() is None
    await asyncio.sleep(0)
    assert "can't reach the cluster's DNS" in await proof.resolver(*address).silence()


async def test_silence_from_a_server_that_is_down_proves_nothing(tmp_path, closed):
    up = asyncio.Event()

    async def control():
        if not up.is_set():
            raise ConnectionRefusedError("refused")

    wanted = proof.Proof(proof.canary(*closed.getsockname()), [proof.api_server(*closed.getsockname(), control)])
    async with scene(tmp_path, 1, proof=wanted) as it:
        (wait,) = (await it.until(lambda report: report.waiting)).waiting
        assert (wait.reason, "can't reach the API server" in wait.message) == ("ProofIncomplete", True)
        up.set()
        await it.finish(await it.claim())
        assert it.run.report().samples.completed == 1


async def test_a_sandbox_that_is_open_when_its_sample_ends_is_not_scored(tmp_path, closed):
    async with scene(tmp_path, 1, proof=proof.Proof(proof.canary(*closed.getsockname()), [])) as it:
        claim = await it.claim()
        closed.listen()
        await it.finish(claim)
        assert (it.run.report().faults, it.run.report().samples.completed) == ({"IsolationLost": 1}, 0)


@pytest.mark.parametrize(
    ("name", "lost"), [(b"run-abc123-gateway", False), (b"", False), (b"run-fed987-gateway", True)]
)
async def test_a_gateway_is_lost_once_it_is_gone_or_another_has_its_address(name, lost):
    def answer(_, writer):
        writer.write(name)
        writer.close()

    async with await asyncio.start_server(answer, LOOPBACK) as server:
        port = server.sockets[0].getsockname()[1]
        assert bool(await gateway.loss(LOOPBACK, "abc123", port)) == lost
    assert (await gateway.loss(LOOPBACK, "abc123", port)).reason == "ConnectionLost"
