"""The parts that a run's objects share."""

from dataclasses import dataclass

from evalrun import kube
from evalrun.api import names
from evalrun.api.core import PodSettings, Resources
from evalrun.api.names import Role
from evalrun.api.run import EvalRunSpec
from evalrun.controller.diagnose import NODE_PATIENCE_SECONDS
from evalrun.controller.observe import RunRef
from evalrun.controller.settings import Images, Settings
from evalrun.kube import Kind, Object
from evalrun.sidecar import layout

USER = layout.PROXY_UID
"""The user of all of our own images."""
AUTHORITY_KEY = "ca.pem"
SANDBOX_ACCOUNT = "evalrun-sandbox"
"""Nothing is bound to it, as a cloud's role may be to a namespace's `default`."""
LOW_PORTS_SYSCTL = "net.ipv4.ip_unprivileged_port_start"

_NODE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


@dataclass(frozen=True)
class Context:
    """A run, with the spec and images that it started with."""

    run: RunRef
    spec: EvalRunSpec
    images: Images
    settings: Settings
    default_pull_secrets: tuple[str, ...] = ()
    """Those of the namespace's `default` ServiceAccount."""

    @property
    def owner(self) -> Object:
        return owner(kube.EVAL_RUN, self.run.name, self.run.uid)

    @property
    def pull_secrets(self) -> list[str]:
        return list(dict.fromkeys([*self.spec.sandbox.images.pull_secrets, *self.settings.image_pull_secrets]))

    @property
    def sandbox_pull_secrets(self) -> list[str]:
        """Kubernetes gives a pod that names none those of its account, and a sandbox's own account has none."""
        return self.pull_secrets or list(self.default_pull_secrets)

    def metadata(self, name: str, *owners: Object, labels: dict[str, str] | None = None) -> Object:
        ours = {names.RUN_LABEL: self.run.name, names.RUN_UID_LABEL: self.run.uid}
        return {"name": name, "labels": ours | (labels or {}), "ownerReferences": list(owners)}

    def selector(self, role: Role) -> Object:
        return {"matchLabels": {names.RUN_UID_LABEL: self.run.uid, names.ROLE_LABEL: role.value}}

    def credentials(self, role: Role) -> list[Object]:
        secret = credentials_name(self.run)
        return [
            secret_variable(layout.CA_ENV, secret, AUTHORITY_KEY),
            secret_variable(layout.IDENTITY_ENV, secret, identity_key(role)),
        ]


def owner(kind: Kind, name: str, uid: str) -> Object:
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "name": name,
        "uid": uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def credentials_name(run: RunRef) -> str:
    return f"{run.prefix}-tls"


def identity_key(role: Role) -> str:
    return f"{role}.pem"


def secret_variable(name: str, secret: str, key: str) -> Object:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def field_variable(name: str, path: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def restricted(*, writable: bool = False) -> Object:
    """A container's security context under the `restricted` Pod Security Standard."""
    return {
        "runAsNonRoot": True,
        "runAsUser": USER,
        "runAsGroup": USER,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": not writable,
        "capabilities": {"drop": ["ALL"]},
    }


def own_container(name: str, image: str, resources: Resources, **fields: object) -> Object:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "resources": resources.dump(),
        "securityContext": restricted(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **fields,
    }


def pod(context: Context, role: Role, metadata: Object, spec: Object) -> Object:
    """A pod that is never restarted and has no token, placed and marked as the run and then the chart say."""
    chart: PodSettings = context.settings.sandbox if role is Role.SANDBOX else context.settings.runner
    run: PodSettings = context.spec.sandbox if role is Role.SANDBOX else context.spec.runner
    tolerations = [each.dump() for each in (*chart.tolerations, *run.tolerations)]
    # Kubernetes would otherwise wait five minutes before it gives up on a lost node.
    tolerations += [
        {"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": NODE_PATIENCE_SECONDS}
        for taint in _NODE_TAINTS
        if all(each.get("key") != taint for each in tolerations)
    ]
    pull_secrets = context.sandbox_pull_secrets if role is Role.SANDBOX else context.pull_secrets
    return {
        "metadata": {
            **metadata,
            "labels": chart.labels | run.labels | metadata["labels"] | {names.ROLE_LABEL: role.value},
            "annotations": chart.annotations | run.annotations | metadata.get("annotations", {}),
        },
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "imagePullSecrets": [{"name": name} for name in pull_secrets],
            "serviceAccountName": SANDBOX_ACCOUNT if role is Role.SANDBOX else None,
            "priorityClassName": run.priority_class_name or chart.priority_class_name,
            "tolerations": tolerations,
            **spec,
            "nodeSelector": chart.node_selector | run.node_selector | spec.get("nodeSelector", {}),
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}, **spec.get("securityContext", {})},
        },
    }


def claim_spec(context: Context, size: str) -> Object:
    return {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": context.spec.storage.class_name or context.settings.storage.class_name,
        "resources": {"requests": {"storage": size}},
    }
