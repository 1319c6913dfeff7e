"""What Kubernetes' words about a pod or a refused request mean, and whose fault it is. All pure."""

import re
from dataclasses import dataclass

from pydantic import ValidationError

from evalrun import kube
from evalrun.api.control import Problem
from evalrun.api.sandbox import DISK, MEMORY
from evalrun.api.status import Phase
from evalrun.controller.observe import Pod

NODE_PATIENCE_SECONDS = 30
"""How long a pod's node may stay silent, on top of the time that Kubernetes takes to notice."""

PULL_FAILING = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError")
PULL_HOPELESS = ("InvalidImageName", "ErrImageNeverPull")

_DISRUPTIONS = {
    "PreemptionByScheduler": "Preempted",
    "EvictionByEvictionAPI": "Evicted",
    "TerminationByKubelet": "Evicted",
    "DeletionByTaintManager": "NodeLost",
    "DeletionByPodGC": "NodeLost",
}
_KUBELET_ENDINGS = {
    "Evicted": "Evicted",
    "Preempting": "Preempted",
    "NodeLost": "NodeLost",
    "NodeShutdown": "NodeLost",
    "Terminated": "NodeLost",
}
# The kubelet's three messages for a pod's own limits. It gives them the same reason as node pressure.
# It leaves both reason and message out if every container exits with 0, so the proxy must never do that.
_OWN_DISK_LIMIT = re.compile(
    r"Pod ephemeral local storage usage exceeds|Container \S+ exceeded its local ephemeral|Usage of EmptyDir volume"
)
_SHORTAGE = re.compile(r"The node was low on resource: ([\w-]+)")
_MISSING = {"MissingSecret": r'secret "|in Secret ', "MissingConfigMap": r'configmap "|in ConfigMap '}


@dataclass(frozen=True)
class Trouble:
    """What keeps a run from going on."""

    reason: str
    message: str
    stalled: bool = False
    """Only the user can fix it."""
    passing: bool = False
    """It often goes away by itself, so it counts as stalled only once it has lasted."""
    ends: Phase | None = None
    """Set if nobody can."""


class BlockedError(Exception):
    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble.message)
        self.trouble = trouble


def over_disk_limit(pod: Pod) -> bool:
    return pod.reason == "Evicted" and bool(_OWN_DISK_LIMIT.match(pod.message))


def shortage(pod: Pod) -> str | None:
    """The resource, of those that can be reserved, for want of which the node ended the pod or a part of it."""
    low = _SHORTAGE.search(f"{pod.message} {pod.disruption.message if pod.disruption else ''}")
    if low and low[1] in (MEMORY, DISK):
        return low[1]
    return MEMORY if any(each.reason == "OOMKilled" for each in pod.containers) else None


def token(pod: Pod) -> Trouble | None:
    if not pod.token:
        return None
    message = (
        f"admission gave pod {pod.name} a service account token, in volume {pod.token}; "
        f"bind nothing to the ServiceAccount evalrun-sandbox, and exempt sandbox pods from that webhook"
    )
    return Trouble("TokenInjected", message)


def node_lost(pod: Pod, now: float) -> bool:
    if pod.disruption and _DISRUPTIONS.get(pod.disruption.reason) == "NodeLost":
        return True
    return pod.silent_since is not None and now - pod.silent_since >= NODE_PATIENCE_SECONDS


def stranded(pod: Pod, now: float) -> bool:
    """It is being deleted, and no kubelet will ever confirm that."""
    return pod.deleted is not None and now - pod.deleted >= 10 and node_lost(pod, now)


def disruption(pod: Pod, now: float) -> Problem | None:
    """What the infrastructure did to it, if anything."""
    if reason := _KUBELET_ENDINGS.get(pod.reason):
        return Problem(reason=reason, message=f"pod {pod.name}: {pod.message}")
    # The condition comes first, and the deletion that it announces may never follow.
    if pod.disruption and pod.disruption.reason in _DISRUPTIONS and (pod.deleted or pod.terminal):
        return Problem(reason=_DISRUPTIONS[pod.disruption.reason], message=f"pod {pod.name}: {pod.disruption.message}")
    forgotten = any(each.reason in ("Unknown", "ContainerStatusUnknown") for each in pod.containers)
    if node_lost(pod, now) or (forgotten and pod.terminal and not pod.deleted and not pod.reason):
        return Problem(reason="NodeLost", message=f"node {pod.node} stopped running pod {pod.name}")
    if pod.deleted:
        return deleted(pod.name)
    if pod.terminal and pod.reason:
        return Problem(reason="StartError", message=f"node {pod.node} rejected pod {pod.name}: {pod.message}")
    return None


def deleted(pod_name: str) -> Problem:
    return Problem(reason="Deleted", message=f"pod {pod_name} was deleted")


def obstacle(pod: Pod) -> Trouble | None:
    """Why it isn't starting, although Kubernetes goes on trying."""
    if pod.unschedulable:
        return Trouble("Unschedulable", f"pod {pod.name}: {pod.unschedulable}")
    for each in pod.containers:
        if each.reason in PULL_FAILING + PULL_HOPELESS:
            message = f"can't pull {each.image}: {each.message}"
            return Trouble("ImagePull", message, stalled=True, passing=each.reason in PULL_FAILING)
        if each.reason in ("CreateContainerConfigError", "CreateContainerError", "RunContainerError"):
            reason = next((name for name, words in _MISSING.items() if re.search(words, each.message)), "StartError")
            return Trouble(reason, f"pod {pod.name}: {each.message}", stalled=True)
    return None


def refusal(error: kube.ApiError) -> Trouble:
    """Why the API server wouldn't create something."""
    if error.over_quota or error.status == 429 or "status unknown for quota" in error.message:
        return Trouble("Quota", error.message)
    if "because it is being terminated" in error.message:
        return Trouble("NamespaceTerminating", "the namespace is being deleted", ends=Phase.CANCELLED)
    if "error looking up service account" in error.message:
        # A new namespace gets its default account within moments.
        return Trouble("MissingServiceAccount", error.message, stalled='"default" not found' not in error.message)
    if error.transient:
        return Trouble("ApiUnavailable", error.message)
    return Trouble("AdmissionRefused", error.message, stalled=True, passing=True)


def invalid(error: ValidationError) -> Problem:
    causes = [f"spec.{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]]
    return Problem(reason="InvalidSpec", message="; ".join(causes))
