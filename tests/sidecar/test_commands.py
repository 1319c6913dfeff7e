import asyncio
import errno
import os
import pwd

import pytest

from evalrun.sidecar.client import CommandTimeout, UnknownUser
from tests.sidecar.rig import MIB, eventually, is_running, needs_root, peak_memory


async def test_a_commands_result_is_its_own(box):
    assert await box.exec("sh", "-c", r"printf '\377\376'; echo oops >&2; exit 124") == (124, b"\xff\xfe", b"oops\n")
    assert await box.exec("sh", "-c", "kill -TERM $$", timeout=30) == (143, b"", b"")
    assert await box.exec("cat") == (0, b"", b"")
    assert await box.exec("true", input=bytes(MIB), timeout=10**400) == (0, b"", b"")
    assert await box.exec("printf", "%s", *["x" * 65536] * 16) == (0, b"x" * MIB, b"")


async def test_large_input_and_endless_output_leave_memory_flat(box, processes):
    before = peak_memory(processes.proxy.pid), peak_memory(processes.helper.pid)
    assert await box.sh("wc -c", input=bytes(48 * MIB)) == "50331648"
    code, stdout, _ = await box.exec("sh", "-c", "yes | head -c 200M; echo end; exit 3", limit=20 * MIB)
    assert (code, stdout == b"y\n" * (10 * MIB - 2) + b"end\n") == (3, True)
    assert peak_memory(processes.proxy.pid) - before[0] < 8 * MIB
    assert peak_memory(processes.helper.pid) - before[1] < 8 * MIB


@pytest.mark.parametrize("limit", [5, 32 * 1024, 100_001, 700_000, 700_001])
async def test_each_stream_keeps_its_end(box, limit):
    data = os.urandom(700_000)
    assert await box.exec("tee", "/dev/stderr", input=data, limit=limit) == (0, data[-limit:], data[-limit:])


async def test_what_cannot_be_started_says_why(box):
    assert await box.exec("nowhere") == (127, b"", b'exec: "nowhere": executable file not found in $PATH\n')
    code, _, stderr = await box.exec("true", cwd="missing")
    assert (code, b"missing" in stderr) == (126, True)
    with pytest.raises(PermissionError, match="/etc/passwd"):
        await box.exec("/etc/passwd")
    with pytest.raises(ValueError, match="null byte"):
        await box.exec("echo", "a\0b")
    with pytest.raises(OSError, match="over the limit") as caught:
        await box.exec("echo", "x" * 5 * MIB)
    assert caught.value.errno == errno.E2BIG
    with pytest.raises(UnknownUser, match="stranger"):
        await box.exec("true", user="stranger")
    assert await box.sh("echo fine") == "fine"


async def test_directory_variables_and_path_follow_the_service_then_the_call(held):
    box = await held.start(cwd="made/here", env={"A": "service", "B": "service"}, ulimits={"nofile": (77, 88)})
    await box.write("bin/tool", '#!/bin/sh\necho "$PWD $A $B $(ulimit -Sn) $(ulimit -Hn)"')
    await box.sh("chmod +x bin/tool")
    folder = box.work / "made/here/bin"
    result = await box.exec("tool", cwd="bin", env={"PATH": str(folder), "B": "call"})
    assert result == (0, f"{folder} service call 77 88\n".encode(), b"")


@pytest.fixture
def cluster_variables(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "10.0.0.1")
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)


async def test_nothing_of_the_helpers_leaks_into_a_command(cluster_variables, box):
    assert await box.sh("env | grep -E '^(KUBERNETES_|LC_CTYPE|EVALRUN_(CA|IDENTITY|POD))' || true") == ""
    assert (await box.exec("ls", "/proc/self/fd"))[1].split() == [b"0", b"1", b"2", b"3"]  # The last is ls's own.
    masks = (await box.exec("grep", "-E", "^Sig(Ign|Blk):", "/proc/self/status"))[1].split()[1::2]
    # glibc keeps signals 32 and 33 to itself, and its posix_spawn, as in make, leaves them ignored for good.
    assert [int(mask, 16) & ~(0b11 << 31) for mask in masks] == [0, 0]
    assert await box.sh("cat /proc/self/oom_score_adj") == "1000"


@needs_root
async def test_users_are_found_as_docker_finds_them(held):
    box = await held.start(user="nobody", group_add=["4242"], cwd="/")
    nobody = pwd.getpwnam("nobody")
    who = "echo $(id -u) $(id -G) >/dev/stdout"
    assert await box.sh(who) == f"{nobody.pw_uid} {nobody.pw_gid} 4242"
    assert await box.sh(who, user="root") == "0 0 4242"
    assert await box.sh(who, user="12345") == "12345 0 4242"
    assert await box.sh(who, user="nobody:777") == f"{nobody.pw_uid} 777 4242"
    status = await box.sh("grep -E '^(Uid|CapPrm)' /proc/self/status")
    assert status.split() == ["Uid:", *[str(nobody.pw_uid)] * 4, "CapPrm:", "0" * 16]
    if os.environ["HOME"] == pwd.getpwuid(0).pw_dir:
        assert await box.sh("echo $HOME") == nobody.pw_dir
    (box.work / "closed").mkdir(0o700)
    assert (await box.exec("nowhere", env={"PATH": f"{box.work}/closed:/bin"}))[0] == 127
    with pytest.raises(UnknownUser, match="group strangers"):
        await box.exec("true", user="root:strangers")


async def test_a_timeout_ends_the_commands_process_group_and_nothing_else(box):
    script = """
        sleep 300 & echo $!
        (sleep 300 >/dev/null 2>&1 & echo $!)
        setsid sh -c 'echo detached $$; exec sleep 300' &
        sleep 300
    """
    *grouped, detached = sorted(await box.lines_before_timeout(script, 3))
    await eventually(lambda: not any(map(is_running, grouped)))
    assert is_running(detached.split()[1])


async def test_a_command_that_runs_out_of_time_is_asked_to_end_and_then_killed(box):
    with pytest.raises(CommandTimeout) as caught:
        await box.sh("trap 'echo saved' TERM; echo $$ >pid; while :; do sleep 300 & wait; done", timeout=2)
    assert caught.value.output == "saved\n"
    assert not is_running(await box.noted_pid())


async def test_a_background_child_outlives_its_command_and_may_go_on_writing(box):
    await box.sh("mkfifo go; (cat go; head -c 1000000 /dev/zero && echo 1 >done) &")
    await box.sh("echo >go")
    assert await box.noted_pid("done") == 1


async def test_the_command_of_a_cancelled_call_goes_on_as_under_docker(box):
    call = asyncio.create_task(box.sh("mkfifo go; echo $$ >pid; cat go; head -c 1M /dev/zero; echo 1 >done"))
    await box.noted_pid()
    call.cancel()
    # Without sealing, which would itself interrupt an operation whose end the proxy hasn't yet heard of.
    ended = await anext(
        each.record async for batch in box.feed.batches() for each in batch if "completed" in each.record
    )
    assert ended["metadata"]["evalrun"]["error"]["type"] == "cancelled"
    await box.sh("echo >go")
    assert await box.noted_pid("done") == 1


async def test_300_running_commands_hold_up_no_other(box):
    calls = [asyncio.create_task(box.exec("sleep", "300")) for _ in range(300)]
    await asyncio.sleep(0)
    assert await box.sh("wc -w </proc/$PPID/task/$PPID/children") == "301"
    assert not any(call.done() for call in calls)
    box.client.abort(error := RuntimeError("enough"))
    assert await asyncio.gather(*calls, box.exec("true"), return_exceptions=True) == [error] * 301
