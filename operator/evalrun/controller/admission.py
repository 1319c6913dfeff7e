"""Creates a sandbox's pods, all or none, and lines sandboxes up while quota is short."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from evalrun import kube
from evalrun.api import names
from evalrun.api.names import Role
from evalrun.controller import diagnose
from evalrun.controller.cluster import Cluster, together
from evalrun.controller.diagnose import Trouble
from evalrun.controller.manifests.sandbox import Blueprint
from evalrun.controller.observe import Pod, RunRef, SandboxRef

GATE = f"{names.GROUP}/whole-sandbox"
"""Holds a pod back from the scheduler until its siblings exist. So one pod without it means that all were created."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


@dataclass
class _Line:
    """Sandboxes of one run and one size. If the first doesn't fit, none does, so only the first tries."""

    trouble: Trouble
    waiting: dict[SandboxRef, None] = field(default_factory=dict)
    pause: float = 0
    next_try: float = 0

    @property
    def first(self) -> SandboxRef:
        return next(iter(self.waiting))


class Admission:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._queue = cluster, cluster.sandbox_queue
        self._lines: dict[Hashable, _Line] = {}
        self._places: dict[SandboxRef, Hashable] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        cluster.pods.listeners.append(self._notice_room)

    async def admit(self, ref: SandboxRef, blueprint: Blueprint) -> Trouble | None:
        """None once every pod exists. Otherwise it has no pods, and if it waits for room, it is woken in its turn."""
        size = (ref.run, repr([[each["resources"] for each in pod["spec"]["containers"]] for pod in blueprint.pods]))
        if line := self._lines.get(size):
            self._join(ref, size, line.trouble)
            if line.first != ref:
                return line.trouble
            if (early := line.next_try - time.monotonic()) > 0 or not self._staffed(ref.run):
                self._queue.wake_after(ref, early if early > 0 else 1)
                return line.trouble
        try:
            await self._create(ref, blueprint)
        except kube.ApiError as error:
            if error.status == 409:
                raise
            if (trouble := diagnose.refusal(error)).stalled:  # It may be about this sandbox alone, so no line forms.
                self.leave(ref)
                return trouble
            line = self._join(ref, size, trouble)
            if line.first == ref:
                # Quota is given back a moment after a pod goes. Chance keeps two lines from colliding for ever.
                line.pause = min(max(2 * line.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
                line.next_try = time.monotonic() + line.pause * random.uniform(0.5, 1)
            self._queue.wake(line.first)
            return trouble
        self.leave(ref)
        return None

    def leave(self, ref: SandboxRef) -> None:
        if (size := self._places.pop(ref, None)) is None:
            return
        line = self._lines[size]
        del line.waiting[ref]
        if line.waiting:
            self._queue.wake(line.first)
        else:
            del self._lines[size]

    async def release(self, pods: list[Pod]) -> None:
        """Let the scheduler have the pods of a sandbox that is whole."""

        async def ungate(pod: Pod) -> None:
            patch = {"spec": {"schedulingGates": [{"name": gate} for gate in pod.gates if gate != GATE]}}
            self._cluster.pods.put(await self._cluster.api.patch(kube.POD, pod.namespace, pod.name, patch))

        await together(ungate(pod) for pod in pods if GATE in pod.gates)

    def _join(self, ref: SandboxRef, size: Hashable, trouble: Trouble) -> _Line:
        line = self._lines.setdefault(size, _Line(trouble))
        line.trouble, line.waiting[ref], self._places[ref] = trouble, None, size
        return line

    def _staffed(self, run: RunRef) -> bool:
        """A run that has lost its recorder or its workers needs the quota for them first."""
        crews = (self._cluster.crew(run, role) for role in (Role.RECORDER, Role.WORKER))
        return all(any(not pod.terminal and not pod.deleted for pod in crew) for crew in crews)

    def _notice_room(self, pod: Pod, gone: bool) -> None:
        # A rollback frees only what it had just taken, and waking for that would never end.
        if (gone or pod.terminal) and GATE not in pod.gates:
            for line in self._lines.values():
                if line.first.run.namespace == pod.namespace:
                    line.pause = line.next_try = 0
                    self._queue.wake(line.first)

    async def _create(self, ref: SandboxRef, blueprint: Blueprint) -> None:
        cluster, namespace = self._cluster, ref.run.namespace
        await together(cluster.ensure_policy(namespace, manifest) for manifest in blueprint.policies)
        await together(cluster.ensure(kube.VOLUME_CLAIM, namespace, manifest) for manifest in blueprint.claims)
        *others, last = blueprint.pods
        if not others:
            await self._create_pod(ref, last)
            return
        async with self._turns[namespace]:  # Two sandboxes must not take half of the quota each.
            try:
                gated = ({**pod, "spec": {**pod["spec"], "schedulingGates": [{"name": GATE}]}} for pod in others)
                await together(self._create_pod(ref, pod) for pod in gated)
                await self._create_pod(ref, last)
            except kube.ApiError as error:
                if 400 <= error.status < 500:  # After any other error, the last pod may exist.
                    await together(self._roll_back(pod) for pod in cluster.pods.group(ref))
                raise

    async def _create_pod(self, ref: SandboxRef, manifest: kube.Object) -> None:
        pod = await self._cluster.ensure_pod(ref.run.namespace, manifest)
        if pod.sandbox != ref or (pod.deleted and GATE in pod.gates):
            raise kube.ApiError(409, "Conflict", f"an earlier pod {pod.name} is still there")

    async def _roll_back(self, pod: Pod) -> None:
        await self._cluster.remove(pod)  # No node has it, so it goes at once.
        self._cluster.pods.drop(pod.uid)
