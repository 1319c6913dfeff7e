"""The installed operator with thousands of sandboxes, against the real API server and simulated nodes."""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from statistics import median

import uvloop

from benchmarks import cluster
from benchmarks.machine import PATIENCE_SECONDS, Usage, pod_usage, sh
from benchmarks.row import Figures, Row, VoidError, at_most, linear, require
from benchmarks.simulated_nodes import PLACEMENT, simulated_nodes
from evalrun import kube
from evalrun.api import names
from evalrun.api.control import RunConfig
from evalrun.api.sandbox import EvalSandboxSpec, SandboxPhase, Service
from evalrun.recorder.backend import Subject
from evalrun.recorder.cluster import ClusterBackend
from evalrun.recorder.waiting import background_tasks

SANDBOXES_FOR_EACH_RUN = 100
IDLE_SECONDS = 5
RAMP = "until all are ready, s"


class Sandboxes:
    """Asks for sandboxes with the recorder's own code, in the recorders' place."""

    def __init__(self, api: kube.Api, namespace: str) -> None:
        self.lost: set[str] = set()
        self._api, self._namespace = api, namespace
        self._spec = EvalSandboxSpec(services=[Service(name="default", image=cluster.sandbox_image())])
        self._ready: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._numbers = itertools.count()

    async def new_run(self, name: str) -> ClusterBackend:
        manifest = cluster.evalrun(name, "none", {}, runner=PLACEMENT, sandbox=PLACEMENT)
        uid = (await self._api.create(kube.EVAL_RUN, self._namespace, manifest))["metadata"]["uid"]
        config = RunConfig(name=name, namespace=self._namespace, uid=uid, spec=manifest["spec"], default_image="")
        return ClusterBackend(self._api, config, None)

    async def start(self, runs: list[ClusterBackend]) -> float:
        """One for each entry. Returns the seconds until all are ready."""
        began, wanted = time.monotonic(), {str(next(self._numbers)): run for run in runs}
        left = iter(wanted.items())

        async def ask() -> None:
            for attempt, run in left:
                await run.create(attempt, self._spec, Subject(attempt, 0, "none", "none"))

        await asyncio.gather(*(ask() for _ in range(32)))
        for attempt in wanted:
            await self._ready[attempt].wait()
        require(not self.lost, f"sandboxes were lost: {self.lost}")
        return time.monotonic() - began

    async def watch(self) -> None:
        async for change in self._api.follow(kube.EVAL_SANDBOX, self._namespace):
            for sandbox in change[1] if change[0] == "SYNC" else [change[1]]:
                status = sandbox.get("status", {})
                if status.get("phase") in (SandboxPhase.FAULTED, SandboxPhase.REFUSED):
                    self.lost.add(status["reason"])
                if status.get("phase", SandboxPhase.PENDING) != SandboxPhase.PENDING:
                    self._ready[sandbox["metadata"]["annotations"][names.SAMPLE_ANNOTATION]].set()


def measure(_: str, count: int) -> Figures:
    with cluster.quiet_namespace() as namespace:
        return uvloop.run(_in_simulation(namespace, count))


async def _in_simulation(namespace: cluster.Namespace, count: int) -> Figures:
    async with kube.connect() as api, simulated_nodes(api, namespace.name, 1 + count // 200) as pods:
        try:
            async with background_tasks() as tasks, asyncio.timeout(PATIENCE_SECONDS):
                sandboxes = Sandboxes(api, namespace.name)
                tasks.create_task(sandboxes.watch())
                figures = await _measure(sandboxes, count)
        finally:
            await _clear(namespace, pods)
    return figures


async def _measure(sandboxes: Sandboxes, count: int) -> Figures:
    runs = [await sandboxes.new_run(f"run-{number}") for number in range(max(2, count // SANDBOXES_FOR_EACH_RUN))]
    large, *others = runs
    small = others[:1]
    await sandboxes.start(runs)  # Each run's first waits for its policies, and for a look at the image.
    alone = [await sandboxes.start(small) for _ in range(5)]

    writes, before, burst = await asyncio.to_thread(cluster.api_writes), _operator(), count // 5
    ramp = await sandboxes.start(list(itertools.islice(itertools.cycle(others), count - burst)))
    crowd, beside = asyncio.create_task(sandboxes.start([large] * burst)), list[float]()
    while not (beside and crowd.done()):
        beside.append(await sandboxes.start(small))
    ramp += await crowd
    writes, after = await asyncio.to_thread(cluster.api_writes) - writes, _operator()
    await asyncio.sleep(IDLE_SECONDS)
    rested = _operator()

    began, selector = time.monotonic(), "--selector=app.kubernetes.io/name=evalrun"
    await asyncio.to_thread(sh, "kubectl", "delete", "pods", "--namespace=evalrun-system", selector)
    await sandboxes.start(small)
    recovery = time.monotonic() - began
    await asyncio.sleep(IDLE_SECONDS)
    await sandboxes.start(small)
    started = count + len(beside)
    return {
        RAMP: ramp,
        "CPU for each sandbox, ms": 1000 * (after.cpu_seconds - before.cpu_seconds) / started,
        "CPU once all are ready, % of a core": 100 * (rested.cpu_seconds - after.cpu_seconds) / IDLE_SECONDS,
        "peak RSS, MiB": rested.peak_mib,
        "peak RSS after a restart, MiB": _operator().peak_mib,
        "from deleting its pod until a new sandbox is ready, s": recovery,
        "a small run's sandbox, alone, median, s": median(alone),
        "a small run's sandbox, beside the large run's burst, median, s": median(beside),
        "a small run's sandbox, beside the large run's burst, longest, s": max(beside),
        "the large run's burst, s": crowd.result(),
        **cluster.writes_for_each(writes, started, "sandbox's start"),
    }


def _operator() -> Usage:
    (usage,) = pod_usage()["operator"].values()
    return usage


async def _clear(namespace: cluster.Namespace, pods: set[str]) -> None:
    """Whole collections at once, which is much faster than the runs' own orderly end."""

    async def delete(kind: kube.Kind, query: str = "") -> None:
        path = f"/{'/'.join(kind.path(namespace.name))}{query}"
        # The API server gives up on a large collection after a minute, so this is asked until no pod is left.
        with contextlib.suppress(VoidError):
            await asyncio.to_thread(namespace.kubectl, "delete", "--raw", path)

    await delete(kube.EVAL_RUN)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while pods:
            await delete(kube.EVAL_SANDBOX)
            await delete(kube.POD, "?gracePeriodSeconds=0")
            await asyncio.sleep(1)
    await delete(kube.EVENT)


ROWS = (
    Row(
        "operator",
        "The installed operator and the real API server and scheduler, with **simulated nodes**: no container runs. "
        f"There is a run for each {SANDBOXES_FOR_EACH_RUN} sandboxes, and one run asks for a fifth of them in a burst. "
        "The benchmark asks for sandboxes in the recorders' place, so the operator's polls of those go unanswered.",
        measure,
        "sandboxes",
        {"tiny": 20, "usual": 500, "full": 5_000},
        targets=(at_most("peak RSS, MiB", 500), at_most("peak RSS after a restart, MiB", 500), linear(RAMP)),
    ),
)
