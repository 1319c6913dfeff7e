"""What both reconcilers act through: the API, the cache that each answer feeds, and the queues."""

import asyncio
import time
from collections.abc import Awaitable, Iterable
from typing import TypeVar

import structlog

from evalrun import kube
from evalrun.api import names
from evalrun.api.base import Model
from evalrun.api.names import Role
from evalrun.controller import diagnose
from evalrun.controller.cache import Store
from evalrun.controller.observe import Pod, Policy, Run, RunRef, Sandbox, SandboxRef, timestamp
from evalrun.controller.queue import Queue

T = TypeVar("T")
R = TypeVar("R", Run, Sandbox)

log = structlog.get_logger()


class Cluster:
    def __init__(self, api: kube.Api) -> None:
        self.api = api
        self.runs = Store(kube.EVAL_RUN, Run.of)
        self.sandboxes = Store(kube.EVAL_SANDBOX, Sandbox.of)
        self.pods = Store(kube.POD, Pod.of, {names.ROLE_LABEL: None})
        self.policies = Store(kube.NETWORK_POLICY, Policy.of)
        self.run_queue = Queue[RunRef]("EvalRun", lambda run: run.namespace)
        self.sandbox_queue = Queue[SandboxRef]("EvalSandbox", lambda sandbox: sandbox.run)
        self.runs.listeners.append(lambda run, _: self.run_queue.wake(run.ref))
        self.sandboxes.listeners.append(lambda sandbox, _: self.sandbox_queue.wake(sandbox.ref))
        self.pods.listeners.append(self._wake_owner)
        self.policies.listeners.append(self._wake_governed)

    def _wake_owner(self, pod: Pod, _gone: bool) -> None:
        if pod.sandbox:
            self.sandbox_queue.wake(pod.sandbox)
        elif pod.role in (Role.RECORDER, Role.WORKER) and pod.run.uid:
            self.run_queue.wake(pod.run)

    def _wake_governed(self, policy: Policy, _gone: bool) -> None:
        if policy.sandbox and policy.generation == 1:
            self.sandbox_queue.wake(policy.sandbox)
            return
        if self.runs.get(policy.run.uid):
            self.run_queue.wake(policy.run)
        for sandbox in self.sandboxes:
            if sandbox.namespace == policy.namespace:
                self.sandbox_queue.wake(sandbox.ref)

    def policies_over(self, sandbox: SandboxRef) -> list[Policy]:
        """All that could select its pods."""
        scopes = (None, sandbox.run.uid, sandbox.uid)
        return [policy for scope in scopes for policy in self.policies.group((sandbox.run.namespace, scope))]

    def crew(self, run: RunRef, role: Role) -> list[Pod]:
        return self.pods.group((run, role))

    async def find_run(self, ref: RunRef) -> Run | None:
        """Asks the API server before it says that a run is gone."""
        if ref.name and not self.runs.get(ref.uid):
            await self.refresh(self.runs, ref.namespace, ref.name)
        run = self.runs.get(ref.uid)
        return run if run and run.ref == ref else None

    async def refresh(self, store: Store[Run] | Store[Pod], namespace: str, name: str) -> None:
        if body := await self.api.get(store.kind, namespace, name):
            store.put(body)

    async def ensure(self, kind: kube.Kind, namespace: str, manifest: kube.Object) -> kube.Object:
        """The object as it is, created if it was absent."""
        try:
            return await self.api.create(kind, namespace, manifest)
        except kube.ApiError as error:
            # Quota is checked before the name is.
            may_exist = error.already_exists or error.over_quota
            if may_exist and (existing := await self.api.get(kind, namespace, manifest["metadata"]["name"])):
                return existing
            raise

    async def ensure_policy(self, namespace: str, manifest: kube.Object) -> Policy:
        return self.policies.put(await self.ensure(kube.NETWORK_POLICY, namespace, manifest))

    async def ensure_pod(self, namespace: str, manifest: kube.Object) -> Pod:
        return self.pods.put(await self.ensure(kube.POD, namespace, manifest))

    async def remove(self, pod: Pod) -> None:
        """Delete a pod, by force only if its node is lost. Call it again for as long as the pod is there."""
        if pod.deleted is None:
            await self.api.delete(kube.POD, pod.namespace, pod.name, uid=pod.uid)
        elif diagnose.stranded(pod, time.time()):
            log.warning("deleting a pod by force", pod=pod.name, node=pod.node)
            await self.api.delete(kube.POD, pod.namespace, pod.name, uid=pod.uid, grace=0)

    async def write_status(self, store: Store[R], view: R, status: Model) -> R:
        """Fails with a conflict if `view` is stale, so nothing that was decided on old facts is written."""
        patch = {"metadata": _same_version(view), "status": merge_patch(view.raw_status, status.dump())}
        return store.put(await self.api.patch_status(store.kind, view.namespace, view.name, patch))

    async def set_finalizer(self, store: Store[R], view: R, name: str, *, held: bool) -> R:
        others: list[str] = [each for each in view.finalizers if each != name]
        patch = {"metadata": _same_version(view) | {"finalizers": [*others, name] if held else others}}
        return store.put(await self.api.patch(store.kind, view.namespace, view.name, patch))

    async def announce(self, run: RunRef, reason: str, message: str, *, warning: bool) -> None:
        """Log it, and post an Event on the run. An Event that can't be posted is not worth another pass."""
        (log.warning if warning else log.info)(message, reason=reason)
        subject = {"apiVersion": names.API_VERSION, "kind": kube.EVAL_RUN.name, **run._asdict()}
        now = timestamp(time.time())
        event = {
            "metadata": {"generateName": f"{run.prefix}-"},
            "involvedObject": subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "evalrun-operator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self.api.create(kube.EVENT, run.namespace, event)
        except kube.ApiError as error:
            log.info("an Event was not posted", message=error.message)


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but no call is still under way when the first error is raised."""
    results = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


def merge_patch(old: kube.Object, new: kube.Object) -> kube.Object:
    """The JSON merge patch that turns `old` into `new`."""
    patch: kube.Object = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != old.get(key):
            both_maps = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = merge_patch(old[key], value) if both_maps else value
    return patch


def _same_version(view: Run | Sandbox) -> kube.Object:
    return {"resourceVersion": str(view.version)}
