import asyncio
import os
import signal
import sys

import pytest

from evalrun.api.sandbox import HealthCheck
from evalrun.sidecar.client import Endpoint, NotHealthy, SandboxEnded
from tests.sidecar.rig import CREDENTIALS, START, eventually, is_running


def shell(script):
    return ["sh", "-c", script]


def check(script, **fields):
    return HealthCheck(test=shell(script), **{"interval": 0.01, "start_interval": 0.01} | fields).model_dump(
        by_alias=False
    )


async def test_nothing_runs_until_the_recorder_releases_the_sandbox(held):
    starting = asyncio.create_task(held.client.start(**START | {"argv": shell("touch entry; sleep 300")}))
    command = asyncio.create_task(held.sh("touch command"))
    done, _ = await asyncio.wait([starting, command], timeout=0.2)
    assert (done, list(held.work.iterdir())) == (set(), [])
    await held.feed.release()
    await asyncio.gather(starting, command)
    await eventually((held.work / "entry").exists)


async def test_the_sandbox_ends_with_its_entrypoint(held, tmp_path):
    box = await held.start(argv=shell("mkfifo go; echo $$ >pid; cat go; exit 3"))
    await box.noted_pid()
    daemon = int(await box.sh("setsid sleep 300 & echo $!"))
    with pytest.raises(SandboxEnded, match=r"(?s)code 3.*last words") as caught:
        await box.sh("echo last words >go; sleep 300")
    assert caught.value.reason == "exited"
    await eventually(lambda: not is_running(daemon))
    with pytest.raises(SandboxEnded):
        await box.read("pid")
    with pytest.raises(NotHealthy, match="code 3"):
        await box.client.wait("completed")
    assert (tmp_path / "service.log").read_text() == "last words\n"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"argv": ["nowhere"]}, "127.*nowhere"),
        ({"user": "stranger"}, "stranger"),
        ({"ulimits": {"x": (1, 1)}}, "ulimit"),
    ],
)
async def test_a_service_that_cannot_start_says_why(held, settings, cause):
    for call in (held.start(**settings), held.exec("true")):
        with pytest.raises(SandboxEnded, match=cause):
            await call


@pytest.mark.parametrize("init", [True, False])
async def test_killing_the_entrypoint_ends_the_sandbox_only_under_an_init(held, init):
    box = await held.start(argv=shell("echo $$ >pid; exec cat"), init=init, keep_stdin_open=True)
    os.kill(await box.noted_pid(), signal.SIGKILL)
    with pytest.raises(NotHealthy, match="137"):
        await box.client.wait("completed")
    [result] = await asyncio.gather(box.exec("true"), return_exceptions=True)
    assert isinstance(result, SandboxEnded) if init else result == (0, b"", b"")


async def test_a_one_shot_service_completes_after_the_restarts_it_needs(held):
    await held.start(argv=shell("cat; echo >>runs; test $(wc -l <runs) = 2"), restart="on-failure")
    await held.client.wait("completed")
    assert (held.work / "runs").read_text() == "\n\n"


async def test_restarts_stop_at_their_limit(held):
    await held.start(argv=shell("echo >>runs; exit 1"), restart="on-failure:1")
    with pytest.raises(NotHealthy, match="code 1"):
        await held.client.wait("completed")
    assert (held.work / "runs").read_text() == "\n\n"


async def test_always_restarts_a_service_that_succeeded(held):
    await held.start(argv=shell("test -e ran && echo 2 >pid; touch ran"), restart="always")
    assert await held.noted_pid() == 2
    for condition in ("completed", "healthy"):
        with pytest.raises(NotHealthy):
            await held.client.wait(condition)


async def test_failed_checks_in_the_start_period_do_not_count_and_checks_emit_no_events(held):
    health = check("echo >>checks; test $(wc -l <checks) -gt 3", retries=1, start_period=60, interval=60)
    await held.start(argv=["sleep", "300"], health_check=health)
    await held.client.wait("healthy")
    assert await held.records() == []


@pytest.mark.parametrize(
    ("health", "cause"),
    [(check("echo no database; exit 1"), "no database"), (check("sleep 300", timeout=0.02, retries=1), "more than")],
)
async def test_an_unhealthy_service_says_why(held, health, cause):
    await held.start(health_check=health)
    with pytest.raises(NotHealthy, match=cause):
        await held.client.wait("healthy")


async def test_a_dead_helper_ends_the_sandbox_but_does_not_lose_it(box, processes):
    processes.helper.kill()
    with pytest.raises(SandboxEnded) as caught:
        await box.exec("true")
    assert caught.value.reason == "helper"


PARENT = """
import asyncio, pathlib, sys
from evalrun.sidecar import local

async def main():
    sandbox = await local.spawn(pathlib.Path(sys.argv[1]), sys.argv[2], sys.argv[3], "pod")
    print(sandbox.endpoint.port, sandbox.proxy.pid, sandbox.helper.pid, flush=True)
    await asyncio.sleep(300)

asyncio.run(main())
"""


async def test_a_local_sandbox_ends_when_its_parent_is_killed(tmp_path, attach):
    secrets = CREDENTIALS.authority, CREDENTIALS.identities["sandbox"]
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", PARENT, tmp_path, *secrets, stdout=-1)
    port, *pids = map(int, (await parent.stdout.readline()).split())
    box = await attach(Endpoint("127.0.0.1", port, "pod")).start()
    pids.append(int(await box.sh("setsid sleep 300 & echo $!")))
    parent.kill()
    await parent.wait()
    await eventually(lambda: not any(map(is_running, pids)))


async def test_a_signal_to_the_helper_reaches_an_entrypoint_that_handles_it_and_no_other(held, processes):
    script = "trap 'echo 1 >reloaded' HUP; echo $$ >pid; while :; do sleep 300 & wait; done"
    box = await held.start(argv=shell(script), init=False)
    pid = await box.noted_pid()
    processes.helper.send_signal(signal.SIGUSR1)  # It would end any process but a PID 1.
    assert await box.sh("echo alive") == "alive"
    processes.helper.send_signal(signal.SIGHUP)
    assert await box.noted_pid("reloaded") == 1
    assert is_running(pid)
