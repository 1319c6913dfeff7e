"""An EvalSandbox's status, from its pods. Pure.

An infrastructure fault is never a score, and what the agent does is never a fault.
"""

from collections.abc import Mapping

from evalrun.api.control import Problem
from evalrun.api.core import Resources
from evalrun.api.sandbox import EvalSandboxSpec, EvalSandboxStatus, ImageConfig, SandboxPhase, ServiceStatus
from evalrun.controller import diagnose
from evalrun.controller.diagnose import Trouble
from evalrun.controller.manifests.sandbox import GATEWAY, PROXY, SEED, TASK, gateway_name, pod_name, pod_names
from evalrun.controller.observe import Container, Pod


def final(previous: EvalSandboxStatus, phase: SandboxPhase, cause: Problem | Trouble) -> EvalSandboxStatus:
    return previous.model_copy(update={"phase": phase, "reason": cause.reason, "message": cause.message})


def pending(previous: EvalSandboxStatus, cause: Trouble | None) -> EvalSandboxStatus:
    if cause is None:
        return EvalSandboxStatus()
    # Kubernetes rewords the same cause again and again, and each change would be a write.
    return previous if previous.reason == cause.reason else final(previous, SandboxPhase.PENDING, cause)


def starting(
    name: str,
    spec: EvalSandboxSpec,
    previous: EvalSandboxStatus,
    pods: Mapping[str, Pod],
    configs: list[ImageConfig | Trouble | None],
    now: float,
) -> EvalSandboxStatus:
    """For a sandbox whose pods have all been created. Nothing of the agent's has run yet, so every end is a fault."""
    expected = pod_names(name, spec)
    for each in expected:
        if each not in pods:
            return final(previous, SandboxPhase.FAULTED, diagnose.deleted(each))
        if pods[each].reason == "SysctlForbidden":
            return final(previous, SandboxPhase.REFUSED, Problem(reason="AdmissionRefused", message=pods[each].message))
        if token := diagnose.token(pods[each]):
            return final(previous, SandboxPhase.REFUSED, token)
        if fault := diagnose.disruption(pods[each], now) or _start_failure(pods[each]):
            return final(previous, SandboxPhase.FAULTED, fault)
    known = [config for config in configs if isinstance(config, ImageConfig)]
    if len(known) < len(configs) or not all(_up(pods[each]) for each in expected):
        causes = [*(diagnose.obstacle(pods[each]) for each in expected), *configs]
        return pending(previous, next((cause for cause in causes if isinstance(cause, Trouble)), None))
    services = [
        ServiceStatus(
            name=service.name,
            pod=(pod := pods[pod_name(name, index)]).name,
            pod_uid=pod.uid,
            address=pod.address,
            node=pod.node,
            image_id=pod.container(TASK).image_id,
            image_config=known[index],
            resources=Resources.model_validate(pod.resources[TASK], extra="ignore"),
        )
        for index, service in enumerate(spec.services)
    ]
    gateway = pods.get(gateway_name(name))
    return EvalSandboxStatus(phase=SandboxPhase.READY, services=services, gateway=gateway.address if gateway else None)


def serving(name: str, previous: EvalSandboxStatus, pods: Mapping[str, Pod], now: float) -> EvalSandboxStatus:
    """For a sandbox that is Ready."""
    status, faults = previous.model_copy(deep=True), list[Problem | None]()
    for service in status.services:
        if service.ended:
            continue  # For good: nothing that befalls the pod later can earn a retry.
        pod = pods.get(service.pod)
        if pod is None or pod.uid != service.pod_uid:
            faults.append(diagnose.deleted(service.pod))
        elif diagnose.over_disk_limit(pod):
            service.ended = "DiskLimit"
        else:
            if not (fault := diagnose.disruption(pod, now)):
                service.ended, fault = _own_ending(pod)
            service.shortage = diagnose.shortage(pod) if fault else None
            faults.append(fault)
    if status.gateway:
        gateway = pods.get(gateway_name(name))
        if gateway is None:
            faults.append(diagnose.deleted(gateway_name(name)))
        elif gateway.terminal or gateway.deleted or diagnose.node_lost(gateway, now) or not _up(gateway):
            faults.append(
                diagnose.disruption(gateway, now) or _exit("ProxyFailed", gateway, gateway.container(GATEWAY))
            )
    first = next(filter(None, faults), None)
    return final(status, SandboxPhase.FAULTED, first) if first else status


def _own_ending(pod: Pod) -> tuple[str | None, Problem | None]:
    proxy, task = pod.container(PROXY), pod.container(TASK)
    if task.state == "terminated" and (proxy.state == "running" or (pod.terminal and task.reason == "OOMKilled")):
        return "OOMKilled" if task.reason == "OOMKilled" else "Exited", None
    # When both have ended, the kubelet may yet say that it evicted the pod, and why.
    if proxy.state == "terminated" and (task.state == "running" or pod.terminal):
        return None, _exit("ProxyFailed", pod, proxy)
    return None, None


def _start_failure(pod: Pod) -> Problem | None:
    for each in pod.containers:
        if each.reason in diagnose.PULL_HOPELESS:
            return Problem(reason="ImagePull", message=f"can't pull {each.image}: {each.message}")
    for each in pod.containers:  # They are in the order of their names, so the proxy is before what depends on it.
        if each.state == "terminated" and (each.name != SEED or each.exit_code):
            return _exit("ProxyFailed" if each.name in (PROXY, GATEWAY) else "StartError", pod, each)
        if each.reason in ("CreateContainerError", "RunContainerError"):
            return Problem(reason="StartError", message=f"pod {pod.name}: {each.message}")
    return None


def _up(pod: Pod) -> bool:
    started = (each.state == ("terminated" if each.name == SEED else "running") for each in pod.containers)
    return bool(pod.address and pod.containers) and all(started)


def _exit(reason: str, pod: Pod, container: Container) -> Problem:
    ending = f"container {container.name} of pod {pod.name} ended ({container.reason}, code {container.exit_code})"
    return Problem(reason=reason, message=f"{ending}: {container.message[-1000:]}" if container.message else ending)
