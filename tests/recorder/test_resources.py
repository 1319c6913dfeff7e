"""A kill whose cause is in doubt is a fault once, and only the kubelet's evidence earns more."""

import pytest

from evalrun.api.core import Resources
from evalrun.api.sandbox import EvalSandboxStatus, ServiceStatus
from evalrun.recorder import resources
from evalrun.sidecar.feed import Usage
from tests.controller.objects import sandbox_spec
from tests.recorder.scene import scene

GIB = 1 << 30


async def kubelet_says(it, claim, phase="Ready", reason=None, **service):
    status = EvalSandboxStatus(phase=phase, reason=reason, services=[claim.services[0].model_copy(update=service)])
    sandbox = it.run.fleet.sandboxes[claim.attempt]
    it.operator.say(claim.attempt, status)
    await it.until(lambda _: sandbox.status == status)


def reserved(it, claim):
    return set(it.operator.specs[claim.attempt].services[0].reserve or ())


async def test_an_agent_gains_one_attempt_at_most_even_across_a_restart(tmp_path):
    async with scene(tmp_path, 1) as it:
        first = await it.claim()
        await kubelet_says(it, first, ended="OOMKilled")
        await it.finish(first)
        assert (reserved(it, first), it.run.report().samples.completed) == (set(), 0)
    async with scene(tmp_path, 1) as it:
        second = await it.claim()
        await kubelet_says(it, second, ended="OOMKilled")
        await it.finish(second)
        assert reserved(it, second) == {"memory"}
    async with scene(tmp_path, 1) as it:
        report = it.run.report()
    assert (report.samples.completed, report.faults, report.killed) == (
        1,
        {"MemoryShortage": 1},
        {"DefaultMemoryLimit": 1},
    )


async def test_every_pressure_eviction_is_a_fault_and_reserves_what_ran_short(tmp_path):
    async with scene(tmp_path, 1) as it:
        seen = []
        for shortage in ("ephemeral-storage", "memory", "memory"):
            seen.append(reserved(it, claim := await it.claim()))
            await kubelet_says(it, claim, "Faulted", "Evicted", shortage=shortage)
            await it.finish(claim)
        assert seen == [set(), {"ephemeral-storage"}, {"ephemeral-storage", "memory"}]
        assert (it.run.report().faults, it.run.report().samples.completed) == ({"Evicted": 3}, 0)


def test_the_services_that_ran_short_share_half_of_a_node():
    shortages = {"s0": {"memory": 16 * GIB}, "s2": {"memory": 16 * GIB, "ephemeral-storage": 40 * GIB}}
    services = resources.with_reservations(sandbox_spec({}, {}, {}), shortages).services
    assert [each.reserve for each in services] == [
        {"memory": "4096Mi"},
        None,
        {"memory": "4096Mi", "ephemeral-storage": "20480Mi"},
    ]


@pytest.mark.parametrize(
    ("of_task", "of_run", "ended", "kills", "name"),
    [
        ({}, {}, "Exited", 0, None),
        ({}, {}, None, 1, "DefaultMemoryLimit"),
        ({"memory": "1Gi"}, {}, None, 2, "MemoryLimit"),
        ({"memory": "1Gi"}, {}, "DiskLimit", 0, "DefaultDiskLimit"),
        ({}, {"ephemeral-storage": "1Gi"}, "DiskLimit", 0, "DiskLimit"),
    ],
)
def test_status_tells_our_limits_from_the_declared(of_task, of_run, ended, kills, name):
    spec, status = (
        sandbox_spec({"resources": {"limits": of_task}}),
        ServiceStatus(name="s0", pod="", pod_uid="", ended=ended),
    )
    usage = {"s0": Usage(running=True, limit_kills=kills)}
    assert resources.limit_reached(spec, Resources(limits=of_run), [status], usage) == name
