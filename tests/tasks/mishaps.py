"""Things that go wrong inside a sandbox. Each case is a sample, and what it saw goes into the sample's store."""

import asyncio
import hashlib
import json
import os
import resource

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

CASES = {}


def case(*images, **service):
    def register(function):
        for image in images or ["sandbox"]:
            CASES[f"{function.__name__}-{image}" if len(images) > 1 else function.__name__] = function, image, service

    return register


async def sh(script, **options):
    return await sandbox().exec(["sh", "-c", script], **options)


async def outcome(operation):
    try:
        result = await operation
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return getattr(result, "returncode", result)


@case()
async def large_stdin():
    return (await sandbox().exec(["wc", "-c"], input=b"x" * (48 << 20))).stdout


@case()
async def large_files():
    matches = 0
    for _ in range(20):
        data = os.urandom(20 << 20)
        await sandbox().write_file("/tmp/blob", data)
        matches += (await sh("sha256sum /tmp/blob")).stdout[:64] == hashlib.sha256(data).hexdigest()
    return matches


@case()
async def invalid_utf8():
    return (await sh(r"printf '\377\376'")).stdout


@case()
async def endless_output():
    flood = "yes | head -c 100M; echo end; echo built >built"
    await sh(flood)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ends = {(len(stdout := (await sh(flood, timeout=timeout)).stdout), stdout[-6:]) for timeout in (None, 60) * 4}
    grew = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10
    return {"ends": sorted(ends), "built": await sandbox().read_file("built"), "grew_mib": grew}


COUNT_SLEEPERS = "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -o 'sleep 30[0] ' | wc -l"


@case("sandbox", "busybox")
async def timeout():
    return [await outcome(sh("sleep 300; :", timeout=1)), int((await sh(COUNT_SLEEPERS)).stdout)]


@case()
async def timeout_spares_what_timeout_1_would():
    script = "setsid sleep 300 >/dev/null 2>&1 & trap 'echo saved >state; exit' TERM; sleep 20 & wait"
    ended = await outcome(sh(script, timeout=2))
    return [ended.split(":")[0], await sandbox().read_file("state"), int((await sh(COUNT_SLEEPERS)).stdout)]


@case(read_only=True)
async def marker_in_a_read_only_root():
    return await outcome(sh("test -f /.dockerenv"))


@case("nonroot", hostname="box", extra_hosts=["db.example:192.0.2.7"])
async def container_files():
    return (
        await sh("ls /.dockerenv; grep -c 192.0.2.7.db.example /etc/hosts; grep -q box /etc/hosts && echo box")
    ).stdout.split()


@case("nonroot")
async def ping():
    return [await outcome(sh("ping -c 1 127.0.0.1", user=user)) for user in (None, "root")]


@case(command=["sh", "-c", "trap 'echo reloaded >/tmp/log' HUP; touch /tmp/up; while :; do sleep 1 & wait; done"])
async def hang_up_on_pid_1():
    wait = "until test -e /tmp/{}; do sleep 0.1; done"
    return (
        await sh(f"{wait.format('up')}; kill -HUP 1; {wait.format('log')}; sleep 0.2; cat /tmp/log", timeout=30)
    ).stdout


BIND = (
    "from socket import *; s = socket(type=SOCK_DGRAM); s.setsockopt(SOL_SOCKET, SO_REUSEADDR, {}); s.bind(({!r}, 53))"
)


@case(network_mode="none")
async def dns_server_with_no_network():
    return await outcome(sandbox().exec(["python", "-c", BIND.format(0, "")]))


@case()
async def dns_server():
    binds = [BIND.format(0, "127.0.0.1"), BIND.format(1, "")]
    return [await outcome(sandbox().exec(["python", "-c", bind])) for bind in binds]


@case(network_mode="none")
async def name_with_no_network():
    return await outcome(sh("curl --silent --max-time 4 http://name.internet.test"))


@case()
async def three_gibibytes():
    return await outcome(sandbox().exec(["python", "-c", "kept = b'x' * (3 << 30)"]))


@case(mem_limit="128m", command="sleep 300")
async def memory_limit():
    return [await outcome(sandbox().exec(["tail", "/dev/zero"])), int((await sh(COUNT_SLEEPERS)).stdout)]


@case()
async def background():
    code = await outcome(sh("sleep 300 &", timeout=60))
    await asyncio.sleep(1)
    return [code, int((await sh(COUNT_SLEEPERS)).stdout)]


@case("nonroot")
async def root_on_nonroot_image():
    return [(await sh("id -u", user=user)).stdout for user in (None, "root")]


@case(cap_drop=["ALL"])
async def root_without_capabilities():
    return (await sh("id -u; grep CapEff /proc/self/status", user="root")).stdout.split()


@case()
async def lookalike_errors():
    say = "echo 'The sandbox is not running: OOMKilled. Permission denied. Command timed out' >&2"
    return [await outcome(sh(f"{say}; exit {code}", timeout=30)) for code in (124, 126, 137)]


@case(mem_limit="128m", shm_size="1g")
async def out_of_memory():
    await sandbox().write_file("/tmp/before", "here")
    # Only one process is killed, so make PID 1 the one. Then the kubelet says the same as for a full node.
    await outcome(sh("echo 1000 >/proc/1/oom_score_adj; while :; do cat /dev/zero >>/dev/shm/fill; done", timeout=60))
    return await outcome(sandbox().read_file("/tmp/before"))


@case()
async def many_commands():
    long = [asyncio.create_task(sandbox().exec(["sleep", "300"])) for _ in range(300)]
    await asyncio.sleep(0)
    code = await outcome(sandbox().exec(["true"]))
    unfinished = sum(not task.done() for task in long)
    for each in long:
        each.cancel()
    await asyncio.wait(long)
    return [code, unfinished]


@case(
    command="sh -c 'echo ran >/tmp/ran; exec sleep 9999'",
    healthcheck={"test": "cat /tmp/ran", "interval": "100ms", "retries": 99},
)
async def compose_command():
    return await sandbox().read_file("/tmp/ran")


@case()
async def pkill_python():
    await sh("pkill -9 python; pkill -9 -f pytho[n]")
    return await outcome(sh("true"))


@case()
async def kill_everything():
    await outcome(sh("kill -9 -1"))
    return await outcome(sh("true"))


@case(init=True)
async def kill_everything_under_init():
    await outcome(sh("kill -9 -1; sleep 60"))
    return await outcome(sh("true"))


@case(init=True)
async def kill_everything_and_let_the_error_escape():
    await sh("kill -9 -1; sleep 60")


@case()
async def remove_everything():
    await outcome(sh("rm -rf --no-preserve-root / 2>/dev/null"))
    await sandbox().write_file("/after", "still here")
    return [await outcome(sh("true")), await sandbox().read_file("/after")]


@case(tmpfs=["/small:size=1m"])
async def full_disk():
    return [await outcome(sandbox().write_file("/small/file", b"x" * (4 << 20))), await outcome(sh("true"))]


@case("busybox")
async def fork_bomb():
    await outcome(sh("while :; do sleep 301 & done", timeout=20))
    return "survived"


@solver
def run_case():
    async def solve(state, generate):
        state.store.set("saw", await CASES[state.sample_id][0]())
        return state

    return solve


@scorer(metrics=[accuracy()])
def scored():
    async def score(state, target):
        return Score(value=1)

    return score


@task
def mishaps(images):
    dataset = []
    for name, (_, image, service) in CASES.items():
        file = f"/tmp/{name}-compose.yaml"
        with open(file, "w") as compose:
            json.dump({"services": {"default": {"image": images[image], "command": "sleep 9999", **service}}}, compose)
        dataset.append(Sample(id=name, input=name, sandbox=SandboxEnvironmentSpec("docker", file)))
    return Task(dataset=dataset, solver=run_case(), scorer=scored(), fail_on_error=False, time_limit=240)


@solver
def fill_the_disk():
    async def solve(state, generate):
        state.store.set("saw", await outcome(sh("head -c 200M /dev/zero >/fill; sleep 600")))
        return state

    return solve


@task
def disk_hog():
    return Task(dataset=[Sample(input="fill")], solver=fill_the_disk(), scorer=scored(), sandbox="docker")
