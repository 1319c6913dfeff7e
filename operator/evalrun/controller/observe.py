"""What the operator keeps of each object that it watches. Two views are equal when nothing that matters differs."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from sys import intern
from typing import NamedTuple

from evalrun import kube
from evalrun.api import names
from evalrun.api.control import Problem
from evalrun.api.run import EvalRunSpec
from evalrun.api.status import EvalRunStatus


class RunRef(NamedTuple):
    namespace: str
    name: str
    uid: str

    @property
    def prefix(self) -> str:
        return names.prefix(self.name, self.uid)


class SandboxRef(NamedTuple):
    run: RunRef
    uid: str


@dataclass(frozen=True, kw_only=True)
class View:
    namespace: str
    name: str
    uid: str
    version: int = field(compare=False)
    created: float
    deleted: float | None
    """Its deletionTimestamp, which for a pod is the end of its grace period."""
    finalizers: tuple[str, ...]

    @property
    def groups(self) -> tuple[Hashable, ...]:
        """What the cache can find it by. Each holds the namespace, since anyone can copy a label or a UID."""
        return ()


@dataclass(frozen=True, kw_only=True)
class Run(View):
    generation: int
    retry: str | None
    raw_spec: kube.Object
    raw_status: kube.Object

    @classmethod
    def of(cls, body: kube.Object) -> "Run":
        return cls(
            **_metadata(body),
            generation=body["metadata"]["generation"],
            retry=body["metadata"].get("annotations", {}).get(names.RETRY_ANNOTATION),
            raw_spec=body["spec"],
            raw_status=body.get("status", {}),
        )

    @property
    def ref(self) -> RunRef:
        return RunRef(self.namespace, self.name, self.uid)

    @cached_property
    def spec(self) -> EvalRunSpec:
        return EvalRunSpec.model_validate(self.raw_spec)

    @cached_property
    def status(self) -> EvalRunStatus:
        return EvalRunStatus.model_validate(self.raw_status, extra="ignore")


@dataclass(frozen=True, kw_only=True)
class Sandbox(View):
    run: RunRef
    """Its owner. The name and UID are empty if it has none."""
    sample: str | None
    retired: bool
    raw_spec: kube.Object
    raw_status: kube.Object

    @classmethod
    def of(cls, body: kube.Object) -> "Sandbox":
        owner = _owner(body, kube.EVAL_RUN)
        run = RunRef(body["metadata"]["namespace"], owner.get("name", ""), owner.get("uid", ""))
        annotations = body["metadata"].get("annotations", {})
        return cls(
            **_metadata(body),
            run=run,
            sample=annotations.get(names.SAMPLE_ANNOTATION),
            retired=names.RETIRED_ANNOTATION in annotations,
            raw_spec=body["spec"],
            raw_status=body.get("status", {}),
        )

    @property
    def ref(self) -> SandboxRef:
        return SandboxRef(self.run, self.uid)

    @property
    def groups(self) -> tuple[Hashable, ...]:
        return (self.run,)


class Container(NamedTuple):
    name: str
    image: str
    image_id: str
    state: str
    """`waiting`, `running` or `terminated`."""
    reason: str
    message: str
    exit_code: int | None
    started: float | None


@dataclass(frozen=True, kw_only=True)
class Pod(View):
    run: RunRef
    role: str
    sandbox: SandboxRef | None
    labels: dict[str, str]
    gates: tuple[str, ...]
    token: str | None
    """The name of a volume that holds a service account token."""
    resources: dict[str, kube.Object]
    """By container."""
    node: str | None
    address: str | None
    terminal: bool
    """The kubelet's last word on it is in."""
    reason: str
    message: str
    disruption: Problem | None
    unschedulable: str | None
    silent_since: float | None
    """When the control plane, not the kubelet, marked it unready: its node had stopped reporting."""
    containers: tuple[Container, ...]

    @classmethod
    def of(cls, body: kube.Object) -> "Pod":
        labels, spec, status = body["metadata"]["labels"], body["spec"], body.get("status", {})
        conditions = {(each["type"], each["status"]): each for each in status.get("conditions", ())}
        disruption = conditions.get(("DisruptionTarget", "True"))
        unscheduled = conditions.get(("PodScheduled", "False"), {})
        unready = conditions.get(("Ready", "False"))
        silent = unready and ("ContainersReady", "True") in conditions and "readinessGates" not in spec
        images = {each["name"]: each["image"] for each in spec["containers"]}
        run, owner = _labelled_run(body), _owner(body, kube.EVAL_SANDBOX)
        return cls(
            **_metadata(body),
            run=run,
            role=labels.get(names.ROLE_LABEL, ""),
            sandbox=SandboxRef(run, owner["uid"]) if owner else None,
            labels={intern(key): intern(value) for key, value in labels.items()},
            token=next((each["name"] for each in spec.get("volumes", ()) if _holds_token(each)), None),
            resources={intern(each["name"]): each.get("resources", {}) for each in spec["containers"]},
            gates=tuple(gate["name"] for gate in spec.get("schedulingGates", ())),
            node=spec.get("nodeName"),
            address=status.get("podIP"),
            terminal=status.get("phase") in ("Succeeded", "Failed"),
            reason=status.get("reason", ""),
            message=status.get("message", ""),
            disruption=disruption
            and Problem(reason=disruption.get("reason", ""), message=disruption.get("message", "")),
            unschedulable=unscheduled.get("message") if unscheduled.get("reason") == "Unschedulable" else None,
            silent_since=seconds(unready["lastTransitionTime"]) if unready and silent else None,
            containers=tuple(_container(each, images[each["name"]]) for each in status.get("containerStatuses", ())),
        )

    @property
    def groups(self) -> tuple[Hashable, ...]:
        return ((self.run, self.role), self.sandbox) if self.sandbox else ((self.run, self.role),)

    def container(self, name: str) -> Container:
        unreported = Container(name, "", "", "waiting", "", "", None, None)
        return next((each for each in self.containers if each.name == name), unreported)


@dataclass(frozen=True, kw_only=True)
class Policy(View):
    """A NetworkPolicy, whoever wrote it."""

    run: RunRef
    """By its labels. The name and UID are empty if it has none of ours."""
    sandbox: SandboxRef | None
    generation: int
    selector: kube.Object
    allows: bool
    """One that only denies changes nothing for a pod that is closed already."""

    @classmethod
    def of(cls, body: kube.Object) -> "Policy":
        spec, run, owner = body["spec"], _labelled_run(body), _owner(body, kube.EVAL_SANDBOX)
        return cls(
            **_metadata(body),
            run=run,
            sandbox=SandboxRef(run, owner["uid"]) if owner else None,
            generation=body["metadata"]["generation"],
            selector=spec.get("podSelector", {}),
            allows=any(spec.get(direction.lower()) for direction in spec["policyTypes"]),
        )

    @property
    def groups(self) -> tuple[Hashable, ...]:
        """By its run, and by the UID of the one run or sandbox whose pods it can select, if it names one."""
        uids = (
            value
            for key, value in self.selector.get("matchLabels", {}).items()
            if key in (names.RUN_UID_LABEL, names.SANDBOX_UID_LABEL) or key.startswith(names.NETWORK_LABEL_PREFIX)
        )
        return (self.namespace, next(uids, None)), self.sandbox or self.run


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _metadata(body: kube.Object) -> kube.Object:
    metadata = body["metadata"]
    return {
        "namespace": metadata["namespace"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "version": int(metadata["resourceVersion"]),
        "created": seconds(metadata["creationTimestamp"]),
        "deleted": seconds(metadata["deletionTimestamp"]) if "deletionTimestamp" in metadata else None,
        "finalizers": tuple(metadata.get("finalizers", ())),
    }


def _labelled_run(body: kube.Object) -> RunRef:
    labels = body["metadata"].get("labels", {})
    return RunRef(body["metadata"]["namespace"], labels.get(names.RUN_LABEL, ""), labels.get(names.RUN_UID_LABEL, ""))


def _holds_token(volume: kube.Object) -> bool:
    return any("serviceAccountToken" in source for source in volume.get("projected", {}).get("sources") or ())


def _owner(body: kube.Object, kind: kube.Kind) -> kube.Object:
    return next((each for each in body["metadata"].get("ownerReferences", ()) if each["kind"] == kind.name), {})


def _container(status: kube.Object, image: str) -> Container:
    state, detail = next(iter(status["state"].items()), ("waiting", dict[str, str]()))
    return Container(
        name=intern(status["name"]),
        image=intern(image),
        image_id=intern(status.get("imageID", "")),
        state=intern(state),
        reason=detail.get("reason", ""),
        message=detail.get("message", ""),
        exit_code=status["state"].get("terminated", {}).get("exitCode"),
        started=seconds(detail["startedAt"]) if detail.get("startedAt") else None,
    )
