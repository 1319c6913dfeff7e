"""NetworkPolicies. One closes every sandbox pod of a run, and all the others only open what was declared."""

from ipaddress import IPv4Network, IPv6Network, ip_network

from evalrun.api import names
from evalrun.api.names import Role
from evalrun.api.sandbox import EvalSandboxSpec, Service
from evalrun.controller.manifests.common import Context
from evalrun.controller.observe import RunRef
from evalrun.kube import Object
from evalrun.sidecar import layout

INTERNET_LABEL = f"{names.GROUP}/internet"
"""A service's `internet`, or `Gateway`."""
GATEWAY = "Gateway"

_OPERATOR_LABELS = {"app.kubernetes.io/name": "evalrun", "app.kubernetes.io/component": "operator"}
# All public IPv6 addresses are in 2000::/3, which leaves out the local, link-local and IPv4-translating ranges.
_PUBLIC = (ip_network("0.0.0.0/0"), ip_network("2000::/3"))
_NOT_PUBLIC = (
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "168.63.129.16/32",  # Azure's host agent.
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
)


def run_policy_names(run: RunRef) -> list[str]:
    return [f"{run.prefix}-{part}" for part in ("sandboxes", "internet", "gateways", "workers", "recorder")]


def run_policies(context: Context, owners: list[Object]) -> list[Object]:
    sandboxes, workers, recorder = map(context.selector, (Role.SANDBOX, Role.WORKER, Role.RECORDER))
    operator = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": context.settings.namespace}},
        "podSelector": {"matchLabels": _OPERATOR_LABELS},
    }
    to_proxy = {"from": [{"podSelector": workers}, {"podSelector": recorder}], "ports": _tcp(layout.PROXY_PORT)}
    to_recorder = {"from": [{"podSelector": workers}, operator], "ports": _tcp(names.RECORDER_PORT)}
    public = _public_addresses(context.settings.cluster_cidrs)
    # Clusters put their resolver in many places, so it is known only by its port.
    resolver = {"ports": [*_tcp(53), {"protocol": "UDP", "port": 53}]}
    specs = [
        _policy(sandboxes, ingress=[to_proxy], egress=[]),
        _policy(_narrowed(sandboxes, "Public"), egress=[{"to": public}]),
        _policy(_narrowed(sandboxes, GATEWAY), egress=[{"to": public, "ports": _tcp(80, 443)}, resolver]),
        _policy(workers, ingress=[]),
        _policy(recorder, ingress=[to_recorder, {"ports": _tcp(names.CANARY_PORT)}]),
    ]
    named = zip(run_policy_names(context.run), specs, strict=True)
    return [{"metadata": context.metadata(name, *owners), "spec": spec} for name, spec in named]


def sandbox_policies(uid: str, spec: EvalSandboxSpec) -> dict[str, Object]:
    """Policy specs, each by the suffix of its name."""
    policies = {}
    for index in range(len(_shared_networks(spec))):
        members = {"matchLabels": {_network_label(index): uid}}
        peers = [{"podSelector": members}]
        policies[f"network-{index}"] = _policy(members, ingress=[{"from": peers}], egress=[{"to": peers}])
    if has_gateway(spec):
        clients, gateway = (_narrowed(_neighbours(uid), kind) for kind in ("Domains", GATEWAY))
        web = _tcp(80, 443)
        policies["to-gateway"] = _policy(clients, egress=[{"to": [{"podSelector": gateway}], "ports": web}])
        policies["gateway"] = _policy(gateway, ingress=[{"from": [{"podSelector": clients}], "ports": web}])
    return policies


def service_labels(uid: str, spec: EvalSandboxSpec, service: Service) -> dict[str, str]:
    joined = [index for index, network in enumerate(_shared_networks(spec)) if network in service.networks]
    networks = {_network_label(each): uid for each in joined}
    return {names.SANDBOX_UID_LABEL: uid, INTERNET_LABEL: service.internet, **networks}


def gateway_labels(uid: str) -> dict[str, str]:
    return {names.SANDBOX_UID_LABEL: uid, INTERNET_LABEL: GATEWAY}


def _neighbours(uid: str) -> Object:
    """Selects the pods of one sandbox."""
    return {"matchLabels": {names.SANDBOX_UID_LABEL: uid}}


def has_gateway(spec: EvalSandboxSpec) -> bool:
    return any(service.internet == "Domains" for service in spec.services)


def _shared_networks(spec: EvalSandboxSpec) -> list[str]:
    joined = [network for service in spec.services for network in set(service.networks)]
    return sorted({network for network in joined if joined.count(network) > 1})


def _network_label(index: int) -> str:
    return f"{names.NETWORK_LABEL_PREFIX}{index}"


def _narrowed(selector: Object, internet: str) -> Object:
    return {"matchLabels": selector["matchLabels"] | {INTERNET_LABEL: internet}}


def _policy(selector: Object, **rules: list[Object]) -> Object:
    return {"podSelector": selector, "policyTypes": [direction.title() for direction in rules], **rules}


def _tcp(*ports: int) -> list[Object]:
    return [{"protocol": "TCP", "port": port} for port in ports]


def _public_addresses(cluster_cidrs: list[IPv4Network | IPv6Network]) -> list[Object]:
    closed = [*map(ip_network, _NOT_PUBLIC), *cluster_cidrs]
    return [
        {"ipBlock": {"cidr": str(block), "except": [str(each) for each in closed if _overlap(each, block)]}}
        for block in _PUBLIC
    ]


def _overlap(one: IPv4Network | IPv6Network, other: IPv4Network | IPv6Network) -> bool:
    return one.version == other.version and one.overlaps(other)
