"""Sandboxes as EvalSandbox objects, which the operator turns into pods."""

from evalrun import kube
from evalrun.api import names
from evalrun.api.control import RunConfig
from evalrun.api.sandbox import EvalSandboxSpec, EvalSandboxStatus, SandboxPhase, ServiceStatus
from evalrun.recorder.backend import NotNowError, Observer, Subject
from evalrun.recorder.proof import Proof
from evalrun.sidecar import layout


class ClusterBackend:
    def __init__(self, api: kube.Api, run: RunConfig, proof: Proof | None) -> None:
        self.proof = proof
        self._api = api
        self._run = run
        self._prefix = f"{names.prefix(run.name, run.uid)}-"

    async def watch(self, observe: Observer) -> None:
        changes = self._api.follow(kube.EVAL_SANDBOX, self._run.namespace, {names.RUN_UID_LABEL: self._run.uid})
        async for change in changes:
            if change[0] == "SYNC":
                observe({self._attempt(each): _status(each) for each in change[1]}, True)
            elif change[0] == "CHANGED":
                observe({self._attempt(change[1]): _status(change[1])}, False)
            else:
                observe({self._attempt(change[1]): None}, False)

    async def create(self, attempt: str, spec: EvalSandboxSpec, subject: Subject) -> None:
        run = self._run
        owner = {"apiVersion": names.API_VERSION, "kind": "EvalRun", "name": run.name, "uid": run.uid}
        metadata = {
            "name": self._prefix + attempt,
            "labels": {names.RUN_LABEL: run.name, names.RUN_UID_LABEL: run.uid},
            "annotations": {
                names.SAMPLE_ANNOTATION: subject.sample[:256],
                names.LOG_ANNOTATION: str(subject.log),
                names.TASK_ANNOTATION: subject.task[:256],
                names.MODEL_ANNOTATION: subject.model[:256],
            },
            "ownerReferences": [owner],
        }
        try:
            await self._api.create(kube.EVAL_SANDBOX, run.namespace, {"metadata": metadata, "spec": spec.dump()})
        except kube.ApiError as error:
            if not error.already_exists:
                raise _not_now(error) from error

    async def delete(self, attempt: str) -> bool:
        retired = {"metadata": {"annotations": {names.RETIRED_ANNOTATION: "true"}}}
        try:
            await self._api.patch(kube.EVAL_SANDBOX, self._run.namespace, self._prefix + attempt, retired)
        except kube.ApiError as error:
            if error.status != 404:
                raise _not_now(error) from error
            return True
        return False

    def port(self, service: ServiceStatus) -> int:
        return layout.PROXY_PORT

    def _attempt(self, sandbox: kube.Object) -> str:
        return str(sandbox["metadata"]["name"]).removeprefix(self._prefix)


def _status(sandbox: kube.Object) -> EvalSandboxStatus:
    # A later operator may know more fields than this recorder, which keeps its image across an upgrade.
    status = EvalSandboxStatus.model_validate(sandbox.get("status", {}), extra="ignore")
    if sandbox["metadata"].get("deletionTimestamp") and status.phase != SandboxPhase.FAULTED:
        status.phase, status.reason, status.message = SandboxPhase.FAULTED, "Deleted", "the EvalSandbox was deleted"
    return status


def _not_now(error: kube.ApiError) -> NotNowError:
    reason = "Quota" if error.over_quota else "ApiUnavailable" if error.transient else "AdmissionRefused"
    return NotNowError(reason, error.message)
