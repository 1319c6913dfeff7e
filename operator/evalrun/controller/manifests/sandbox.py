"""The pods of a sandbox, and what they need."""

import re
from collections import Counter
from dataclasses import dataclass

from evalrun import kube
from evalrun.api import names
from evalrun.api.core import Resources
from evalrun.api.names import Role
from evalrun.api.sandbox import DISK, MEMORY, EvalSandboxSpec, Mount, Service
from evalrun.controller.manifests import common, network
from evalrun.controller.manifests.common import Context
from evalrun.controller.resources import amount, layered
from evalrun.kube import Object
from evalrun.sidecar import layout

PROXY, TASK, SEED, GATEWAY = "proxy", "sandbox", "seed", "gateway"
"""The containers' names."""

_SHARED, _CLAIM = "shared", "claim"
_CLAIM_LABEL = f"{names.GROUP}/shares-volume"
_SHARED_READ_ONLY = {"name": _SHARED, "mountPath": layout.SHARED_DIR, "readOnly": True}
_DOCKER_SHM = Mount(kind="tmpfs", target="/dev/shm", size="64Mi")
_LOW_PORTS = {common.LOW_PORTS_SYSCTL: "0"}
_PING = {"net.ipv4.ping_group_range": "0 2147483647"}  # As Docker sets it. It needs no raw socket.
# The second is where the proxy listens in a run that started with the first release's images.
_NAME_SERVERS = [layout.DNS_ADDRESS[0], "127.0.0.1"]


@dataclass(frozen=True)
class Blueprint:
    policies: list[Object]
    claims: list[Object]
    """Both are to be created before any pod."""
    pods: list[Object]


def pod_name(sandbox_name: str, index: int) -> str:
    return f"{sandbox_name}-{index}"


def gateway_name(sandbox_name: str) -> str:
    return f"{sandbox_name}-gateway"


def pod_names(sandbox_name: str, spec: EvalSandboxSpec) -> list[str]:
    services = [pod_name(sandbox_name, index) for index in range(len(spec.services))]
    return [*services, gateway_name(sandbox_name)] if network.has_gateway(spec) else services


def service_resources(context: Context, service: Service) -> Resources:
    """A limit that the task or the run declares is reserved. The chart's is only there to protect the node."""
    chart, ceiling = context.settings.sandbox.resources, context.settings.ceiling.resources
    capped = {name: min(limit, ceiling.get(name, limit), key=amount) for name, limit in chart.limits.items()}
    declared = context.spec.sandbox.resources, service.resources
    resources = layered(chart, Resources.model_construct(requests={}, limits=capped), *declared)
    requests, limits = resources.requests, resources.limits
    for name in limits.keys() & {MEMORY, DISK}:
        has_limit = any(name in each.limits for each in declared)
        if available := (service.reserve or {}).get(name):
            if not has_limit:
                limits[name] = max(min(limits[name], available, key=amount), requests.get(name, "0"), key=amount)
            requests[name] = limits[name]
        elif has_limit and not any(name in each.requests for each in declared):
            requests[name] = limits[name]
    return resources


def blueprint(context: Context, name: str, uid: str, spec: EvalSandboxSpec) -> Blueprint:
    owner = common.owner(kube.EVAL_SANDBOX, name, uid)

    def metadata(object_name: str, labels: dict[str, str] | None = None) -> Object:
        return context.metadata(object_name, owner, labels={names.SANDBOX_LABEL: name, **(labels or {})})

    policies = [
        {"metadata": metadata(f"{name}-{suffix}"), "spec": policy}
        for suffix, policy in network.sandbox_policies(uid, spec).items()
    ]
    claims = []
    if shared := _shared_volumes(spec):
        claim = common.claim_spec(context, context.settings.shared_volume_size)
        claims.append({"metadata": metadata(_claim_name(uid)), "spec": claim})
    pods = [
        _service_pod(
            context, metadata(pod_name(name, index), network.service_labels(uid, spec, service)), uid, service, shared
        )
        for index, service in enumerate(spec.services)
    ]
    if network.has_gateway(spec):
        pods.append(_gateway_pod(context, metadata(gateway_name(name), network.gateway_labels(uid)), spec.domains))
    return Blueprint(policies, claims, pods)


def _service_pod(context: Context, metadata: Object, uid: str, service: Service, shared: list[str]) -> Object:
    volumes: dict[str, Object] = {_SHARED: {"emptyDir": {}}, "spool": {"emptyDir": {}}}
    mounts, seeded = [], []
    # The pod's own /dev/shm would be shared with the proxy.
    has_shm = any(mount.target.rstrip("/") == _DOCKER_SHM.target for mount in service.mounts)
    for index, mount in enumerate(service.mounts if has_shm else [*service.mounts, _DOCKER_SHM]):
        reference, source = _volume(service, index, mount, uid, shared)
        volumes.setdefault(reference["name"], source)
        mounts.append({**reference, "mountPath": mount.target, "readOnly": mount.read_only})
        if mount.kind == "volume" and not mount.no_copy:
            seeded.append((mount.target, {**reference, "mountPath": f"{layout.SHARED_DIR}-seed/{index}"}))
    if service.read_only:  # In any other, the helper makes it, which is quicker than a mount.
        mounts.append({**_SHARED_READ_ONLY, "mountPath": f"/{layout.DOCKER_MARKER}", "subPath": layout.DOCKER_MARKER})
    containers = [_proxy(context, service), _task(context, service, mounts)]
    spec = {
        **_placement(context, service),
        "hostname": service.hostname,
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": _NAME_SERVERS},
        "securityContext": _sysctls(_PING | service.sysctls | _LOW_PORTS),
        "containers": [*containers, _seed(context, service, seeded)] if seeded else containers,
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
    }
    if _CLAIM in volumes:  # ReadWriteOnce allows any number of pods on one node.
        sharers = {_CLAIM_LABEL: uid}
        term = {"labelSelector": {"matchLabels": sharers}, "topologyKey": "kubernetes.io/hostname"}
        spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        metadata["labels"] |= sharers
    metadata["annotations"] = {f"{names.GROUP}/service": service.name, "kubectl.kubernetes.io/default-container": TASK}
    return common.pod(context, Role.SANDBOX, metadata, spec)


def _volume(service: Service, index: int, mount: Mount, uid: str, shared: list[str]) -> tuple[Object, Object]:
    """How a container refers to a mount's volume, and the volume's source."""
    if mount.kind in ("folder", "file"):
        return {"name": _SHARED, "subPath": layout.mount_subpath(index)}, {"emptyDir": {}}
    if mount.kind == "tmpfs":
        return {"name": f"tmpfs-{index}"}, {"emptyDir": {"medium": "Memory", "sizeLimit": mount.size}}
    if mount.volume in shared:
        source = {"persistentVolumeClaim": {"claimName": _claim_name(uid)}}
        return {"name": _CLAIM, "subPath": f"volume-{shared.index(mount.volume)}"}, source
    first_use = [each.volume for each in service.mounts].index(mount.volume) if mount.volume else index
    return {"name": f"volume-{first_use}"}, {"emptyDir": {}}


def _proxy(context: Context, service: Service) -> Object:
    return common.own_container(
        PROXY,
        context.images.proxy,
        layered(context.settings.proxy.resources),
        command=layout.proxy_command(),
        env=[*context.credentials(Role.SANDBOX), common.field_variable(layout.POD_UID_ENV, "metadata.uid")],
        lifecycle={"postStart": {"exec": {"command": layout.install_command([each.kind for each in service.mounts])}}},
        volumeMounts=[
            {"name": _SHARED, "mountPath": layout.SHARED_DIR},
            {"name": "spool", "mountPath": layout.SPOOL_DIR},
        ],
    )


def _task(context: Context, service: Service, mounts: list[Object]) -> Object:
    kept = {*service.cap_add, *layout.HELPER_CAPABILITIES}
    if "ALL" in service.cap_drop:
        capabilities = {"drop": ["ALL"], "add": sorted(kept)}
    else:
        capabilities = {"drop": sorted({"NET_RAW", *service.cap_drop} - kept), "add": service.cap_add}
    unwanted = [each for each in layout.HELPER_CAPABILITIES if {each, "ALL"} & set(service.cap_drop)]
    security = {
        "runAsUser": 0,
        "privileged": service.privileged,
        "allowPrivilegeEscalation": False if service.no_new_privileges else None,
        "readOnlyRootFilesystem": service.read_only,
        "capabilities": capabilities,
        "seccompProfile": {"type": "Unconfined"} if service.seccomp_unconfined else None,
    }
    return {
        "name": TASK,
        "image": service.image,
        "imagePullPolicy": service.pull_policy,
        "command": layout.helper_command([each for each in unwanted if each not in service.cap_add]),
        "resources": service_resources(context, service).dump(),
        "securityContext": security,
        "volumeMounts": [_SHARED_READ_ONLY, *mounts],
    }


def _seed(context: Context, service: Service, seeded: list[tuple[str, Object]]) -> Object:
    command = layout.seed_command([(target, mount["mountPath"]) for target, mount in seeded])
    return {
        "name": SEED,
        "image": service.image,
        "imagePullPolicy": "Never" if service.pull_policy == "Never" else "IfNotPresent",
        "command": [word.replace("$", "$$") for word in command],  # Or the kubelet would expand `$(NAME)` in a path.
        "resources": layered(context.settings.proxy.resources).dump(),
        "securityContext": {"runAsUser": 0, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["NET_RAW"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [_SHARED_READ_ONLY, *(mount for _, mount in seeded)],
    }


def _gateway_pod(context: Context, metadata: Object, domains: list[str]) -> Object:
    container = common.own_container(
        GATEWAY,
        context.images.gateway,
        layered(context.settings.proxy.resources),
        args=[domain_pattern(domain) for domain in domains],
        volumeMounts=[{"name": "tmp", "mountPath": "/tmp"}],
    )
    spec = {
        "terminationGracePeriodSeconds": 1,
        "securityContext": _sysctls(_LOW_PORTS),
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    return common.pod(context, Role.SANDBOX, metadata, spec)


def domain_pattern(domain: str) -> str:
    """A regular expression for the whole name. It admits nothing that nginx could read as a port, path or socket."""
    subdomains = r"(?:[a-z0-9_-]+\.)+" if domain.startswith("*.") else ""
    return subdomains + re.escape(domain.removeprefix("*."))


def describe_pod(context: Context, name: str, service: Service) -> Object:
    """Finds out how an image starts. The image's own code may run, so the pod is confined as a sandbox is."""
    containers: list[Object] = layout.describe_containers(context.images.proxy, service.image, _SHARED)
    for container in containers:
        container["imagePullPolicy"] = service.pull_policy if container["image"] == service.image else "IfNotPresent"
        container["resources"] = layered(context.settings.proxy.resources).dump()
        confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        container["securityContext"] = container.get("securityContext", {}) | confined
    spec = {
        **_placement(context, service),
        "shareProcessNamespace": True,
        "containers": containers,
        "volumes": [{"name": _SHARED, "emptyDir": {}}],
    }
    return common.pod(context, Role.SANDBOX, context.metadata(name, context.owner), spec)


def _placement(context: Context, service: Service) -> Object:
    required = context.settings.ceiling.runtime_class_name
    return {
        "terminationGracePeriodSeconds": 1,  # With 0, Kubernetes wouldn't wait to hear that the pod has stopped.
        "runtimeClassName": required or context.spec.sandbox.runtime_class_name or service.runtime_class_name,
        "nodeSelector": {"kubernetes.io/arch": service.architecture} if service.architecture else {},
    }


def _sysctls(values: dict[str, str]) -> Object:
    return {"sysctls": [{"name": name, "value": value} for name, value in values.items()]}


def _shared_volumes(spec: EvalSandboxSpec) -> list[str]:
    users = Counter(
        name for service in spec.services for name in {each.volume for each in service.mounts if each.kind == "volume"}
    )
    return sorted(name for name, count in users.items() if name and count > 1)


def _claim_name(uid: str) -> str:
    return f"evalrun-shared-{uid}"  # By UID, so that it is never an earlier sandbox's.
