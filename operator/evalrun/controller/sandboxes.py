"""The EvalSandbox reconciler."""

import time

import structlog
from pydantic import ValidationError

from evalrun import kube
from evalrun.api.names import Role
from evalrun.api.sandbox import FOREIGN_POLICY, POLICY_CHANGED, EvalSandboxSpec, EvalSandboxStatus, SandboxPhase
from evalrun.controller import ceiling, diagnose, isolation, metrics, verdict
from evalrun.controller.admission import GATE, Admission
from evalrun.controller.cluster import Cluster, together
from evalrun.controller.diagnose import Trouble
from evalrun.controller.foundation import Foundations
from evalrun.controller.images import ImageConfigs
from evalrun.controller.manifests import network
from evalrun.controller.manifests.sandbox import blueprint, pod_names
from evalrun.controller.observe import Pod, Policy, Sandbox, SandboxRef
from evalrun.controller.pace import Pace

_FOREGROUND = "foregroundDeletion"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0


class Sandboxes:
    def __init__(self, cluster: Cluster, foundations: Foundations, images: ImageConfigs, isolated: bool) -> None:
        self._isolated = isolated
        self._cluster, self._foundations, self._images = cluster, foundations, images
        self._admission = Admission(cluster)
        self._pace = Pace(cluster.sandbox_queue.wake)
        self._admitted: set[SandboxRef] = set()
        """Those that are starting. Once Ready, their status says that they have had their pods."""

    async def reconcile(self, ref: SandboxRef) -> float | None:
        structlog.contextvars.bind_contextvars(namespace=ref.run.namespace, run=ref.run.name)
        sandbox = self._cluster.sandboxes.get(ref.uid)
        if sandbox is None or sandbox.ref != ref:
            self._forget(ref)
            return None
        structlog.contextvars.bind_contextvars(sandbox=sandbox.name, sample=sandbox.sample)
        if sandbox.deleted or sandbox.retired:
            self._forget(ref)
            return await self._dismantle(sandbox)
        previous = status = EvalSandboxStatus.model_validate(sandbox.raw_status, extra="ignore")
        if previous.phase is SandboxPhase.PENDING:
            status = await self._start(sandbox, previous)
        elif previous.phase is SandboxPhase.READY:
            status = await self._serve(sandbox, previous)
        if status != previous:
            await self._cluster.write_status(self._cluster.sandboxes, sandbox, status)
            await self._tell(sandbox, previous, status)
        if status.phase is not SandboxPhase.PENDING:
            self._forget(ref)
        if status.phase is SandboxPhase.FAULTED and status.reason in (FOREIGN_POLICY, POLICY_CHANGED):
            await together(map(self._cluster.remove, self._cluster.pods.group(ref)))  # Even with no recorder to ask.
        # No event will come from a lost node.
        unsure = [pod for pod in self._cluster.pods.group(ref) if pod.deleted or pod.silent_since]
        await together(self._cluster.remove(pod) for pod in unsure if pod.deleted)
        return 5 if unsure else None

    async def _serve(self, sandbox: Sandbox, previous: EvalSandboxStatus) -> EvalSandboxStatus:
        pods = await self._pods(sandbox, [service.pod for service in previous.services if not service.ended])
        status = verdict.serving(sandbox.name, previous, pods, time.time())
        if status.phase is SandboxPhase.READY and all(service.pod in pods for service in status.services):
            policies = self._opening(sandbox, [pod.labels for pod in pods.values()])
            if foreign := isolation.foreign(policies, sandbox):
                return verdict.final(status, SandboxPhase.FAULTED, foreign)
            if status.policies not in (None, isolation.fingerprint(policies)):
                return verdict.final(status, SandboxPhase.FAULTED, isolation.CHANGED)
        return status

    def _opening(self, sandbox: Sandbox, pods: list[dict[str, str]]) -> list[Policy]:
        policies = self._cluster.policies_over(sandbox.ref)
        return isolation.opening((each for each in policies if self._isolated or isolation.is_own(each, sandbox)), pods)

    async def _start(self, sandbox: Sandbox, previous: EvalSandboxStatus) -> EvalSandboxStatus:
        def refused(reason: str, message: str) -> EvalSandboxStatus:
            return verdict.final(previous, SandboxPhase.REFUSED, Trouble(reason, message))

        try:
            spec = EvalSandboxSpec.model_validate(sandbox.raw_spec)
        except ValidationError as error:
            return verdict.final(previous, SandboxPhase.REFUSED, diagnose.invalid(error))
        run = await self._cluster.find_run(sandbox.run)
        if run is None or run.status.phase.finished:
            return refused("NotPermitted", "a sandbox must be owned by an EvalRun that hasn't finished")
        foundation = self._foundations.get(run.ref)
        if not foundation or isolation.damaged(
            self._cluster.policies.group(run.ref), network.run_policy_names(run.ref)
        ):
            self._cluster.sandbox_queue.wake_after(sandbox.ref, 0.5)  # No pod may start before its policies exist.
            return previous

        context = foundation.context
        admitted = sandbox.ref in self._admitted or any(
            GATE not in pod.gates for pod in self._cluster.pods.group(sandbox.ref)
        )
        if not admitted and (excesses := ceiling.excesses(context, spec)):
            return refused("NotPermitted", "; ".join(excesses[:10]))
        # Pods that exist may have more labels than we gave them. They run nothing until the sandbox is Ready.
        planned = None if admitted else blueprint(context, sandbox.name, sandbox.uid, spec)
        labels = [pod.labels for pod in self._cluster.pods.group(sandbox.ref)]
        labels += [pod["metadata"]["labels"] for pod in planned.pods] if planned else []
        if foreign := isolation.foreign(self._opening(sandbox, labels), sandbox):
            self._pace.leave(sandbox.ref)
            self._admission.leave(sandbox.ref)
            return verdict.pending(previous, foreign)
        lookups = [self._images.look_up(context, service, sandbox.ref) for service in spec.services]
        if refusal := next((lookup.refusal for lookup in lookups if lookup.refusal), None):
            return refused(refusal.reason, refusal.message)
        if planned:
            if cramped := [lookup for lookup in lookups if not lookup.has_room]:
                self._forget(sandbox.ref)
                return verdict.pending(previous, cramped[0].waiting)
            if not self._pace.may_start(sandbox.ref):
                return previous if previous.reason != FOREIGN_POLICY else verdict.pending(previous, None)
            if trouble := await self._admission.admit(sandbox.ref, planned):
                self._pace.leave(sandbox.ref)
                if trouble.stalled:  # The recorder decides when it has lasted too long.
                    pause = min(max((time.time() - sandbox.created) / 4, _FIRST_PAUSE), _LONGEST_PAUSE)
                    self._cluster.sandbox_queue.wake_after(sandbox.ref, pause)
                return verdict.pending(previous, trouble)

        self._admitted.add(sandbox.ref)
        self._admission.leave(sandbox.ref)
        pods = await self._pods(sandbox, pod_names(sandbox.name, spec))
        await self._admission.release(list(pods.values()))
        configs = [lookup.config or lookup.waiting for lookup in lookups]
        status = verdict.starting(sandbox.name, spec, previous, pods, configs, time.time())
        if status.phase is SandboxPhase.READY:
            return self._under_policies(sandbox, spec, status, list(pods.values()))
        if status.reason:
            self._pace.leave(sandbox.ref)
        elif node := next((pod.node for pod in pods.values() if pod.node), None):
            self._pace.placed(sandbox.ref, node)
        return status

    def _under_policies(
        self, sandbox: Sandbox, spec: EvalSandboxSpec, status: EvalSandboxStatus, pods: list[Pod]
    ) -> EvalSandboxStatus:
        own = (f"{sandbox.name}-{suffix}" for suffix in network.sandbox_policies(sandbox.uid, spec))
        if isolation.damaged(self._cluster.policies.group(sandbox.ref), own):
            return verdict.final(status, SandboxPhase.FAULTED, isolation.CHANGED)
        policies = self._opening(sandbox, [pod.labels for pod in pods])
        return status.model_copy(update={"policies": isolation.fingerprint(policies)})

    async def _pods(self, sandbox: Sandbox, expected: list[str]) -> dict[str, Pod]:
        """By name. The cache's word alone is not enough to say that one is gone."""
        cluster = self._cluster
        missing = set(expected) - {pod.name for pod in cluster.pods.group(sandbox.ref)}
        for name in missing:
            await cluster.refresh(cluster.pods, sandbox.namespace, name)
        return {pod.name: pod for pod in cluster.pods.group(sandbox.ref)}

    async def _dismantle(self, sandbox: Sandbox) -> float | None:
        if pods := self._cluster.pods.group(sandbox.ref):
            await together(map(self._cluster.remove, pods))
            return 5
        if not sandbox.deleted:
            await self._cluster.api.delete(kube.EVAL_SANDBOX, sandbox.namespace, sandbox.name, uid=sandbox.uid)
        elif _FOREGROUND in sandbox.finalizers:
            # The garbage collector does this too, but it is rate-limited, and slow to learn of a new CRD.
            await self._cluster.set_finalizer(self._cluster.sandboxes, sandbox, _FOREGROUND, held=False)
        return None

    async def _tell(self, sandbox: Sandbox, previous: EvalSandboxStatus, status: EvalSandboxStatus) -> None:
        if status.phase is previous.phase:
            return
        if status.phase is SandboxPhase.READY:
            metrics.SANDBOX_START.observe(time.time() - sandbox.created)
            return
        metrics.FAULTS.labels(Role.SANDBOX, status.reason).inc()
        if self._cluster.runs.get(sandbox.run.uid):
            message = f"sandbox {sandbox.name}: {status.message}"
            await self._cluster.announce(sandbox.run, f"Sandbox{status.phase}", message, warning=True)

    def _forget(self, ref: SandboxRef) -> None:
        self._admitted.discard(ref)
        self._pace.leave(ref)
        self._admission.leave(ref)
