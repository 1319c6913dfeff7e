"""The helper's reading of its cgroup. The files are written here as the kernel words them, for both versions."""

import subprocess
import sys
from pathlib import Path

import pytest

from evalrun.sidecar import wire
from evalrun.sidecar.helper import cgroup, oom
from evalrun.sidecar.helper.usage import Meter
from tests.sidecar.rig import MIB, needs_root

V1 = {
    "membership": "5:memory:/kubepods/pod\n4:cpu,cpuacct:/kubepods/pod\n0::/\n",
    "memory/memory.limit_in_bytes": 128 * MIB,
    "memory/memory.max_usage_in_bytes": 90 * MIB,
    "cpuacct/cpuacct.usage": 2_500_000_000,
}
V2 = {
    "membership": "0::/\n",
    "memory.max": 128 * MIB,
    "memory.peak": 90 * MIB,
    "memory.oom.group": 1,
    "cpu.stat": "usage_usec 2500000\nuser_usec 2000000",
    "cpu.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=700\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=5",
}


def counters(files, hits, kills):
    if files is V1:
        return {"memory/memory.failcnt": hits, "memory/memory.oom_control": f"under_oom 0\noom_kill {kills}"}
    return {"memory.events": f"low 0\nhigh 0\nmax 900\noom {hits}\noom_kill {kills}"}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(f"{content}".strip() + "\n")
    return cgroup.find(str(root), str(root / "membership"))


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_a_kill_is_at_the_limit_only_if_the_limit_was_just_hit(tmp_path, files):
    group = write(tmp_path, files)
    meter = Meter(group)

    def after(hits, kills):
        write(tmp_path, counters(files, hits, kills))
        usage = meter.read()
        return usage["limit_kills"], usage["other_kills"]

    assert (group.limit, group.kills_all) == (128 * MIB, files is V2)
    assert [after(0, 0), after(1, 0), after(1, 1), after(1, 1), after(1, 2)] == [(0, 0), (0, 0), (1, 0), (1, 0), (1, 1)]
    usage = meter.read()
    assert (usage["peak_memory"], usage["cpu_microseconds"]) == (90 * MIB, 2_500_000)
    assert usage["wait_microseconds"] == 700 if files is V2 else usage["wait_microseconds"] > 0


def test_a_runtime_that_shows_no_cgroup_gives_no_figures(tmp_path):
    group = cgroup.find(str(tmp_path), str(tmp_path / "membership"))
    usage = Meter(group).read()
    assert (group.limit, usage["peak_memory"], usage["cpu_microseconds"], usage["other_kills"]) == (None, None, None, 0)


@pytest.mark.parametrize(("limit", "margin"), [(32, 8), (128, 16), (1024, 64), (8192, 256)])
def test_the_guard_leaves_a_small_margin(limit, margin):
    assert oom.threshold(limit * MIB) == (limit - margin) * MIB


GUARDED = """
import subprocess, sys
sys.path.append(sys.argv[1])
from evalrun.sidecar import loop
from evalrun.sidecar.helper import oom

GROW = "import time; kept = [(b'x' * 2**20, time.sleep(0.005)) for _ in range(1000)]"
small, large = subprocess.Popen(["sleep", "300"]), subprocess.Popen([sys.executable, "-c", GROW])

class Group:
    def held(self):
        return int(open(f"/proc/{large.pid}/statm").read().split()[1]) * 4096

async def main():
    kills = []
    loop.Task(oom.guard(Group(), 128 * 2**20, lambda: kills.append(1)))
    while "Z" not in open(f"/proc/{large.pid}/stat").read().split():
        await loop.sleep(0.05)
    await loop.sleep(0.3)
    print(large.poll(), small.poll(), len(kills))

loop.run(main())
"""


@needs_root
def test_the_guard_kills_the_largest_process_and_no_other():
    own_processes_only = ["unshare", "--pid", "--fork", "--mount-proc"]
    command = [*own_processes_only, sys.executable, "-c", GUARDED, Path(wire.__file__).parents[2]]
    assert subprocess.check_output(command, text=True, timeout=60).split() == ["-9", "None", "1"]
