import re
from ipaddress import ip_address, ip_network

import pytest

from evalrun.api import names
from evalrun.controller import ceiling
from evalrun.controller.manifests import network, run, sandbox
from evalrun.controller.settings import values_schema
from evalrun.sidecar import layout
from tests.controller.objects import CHART, context, sandbox_spec

DATA = {"kind": "volume", "volume": "data", "target": "/data"}


def build(*services, within=None, uid="u1", **fields):
    return sandbox.blueprint(within or context(), "box", uid, sandbox_spec(*services, **fields))


def task_container(service, within=None):
    return build(service, within=within).pods[0]["spec"]["containers"][1]


def every_pod():
    full = build({"internet": "Domains", "mounts": [DATA]}, domains=["example.org"])
    describe = sandbox.describe_pod(context(), "d", sandbox_spec().services[0])
    return [run.recorder(context(), []), run.worker(context(), [], 0, "10.0.0.1"), describe, *full.pods]


def selects(selector, pod):
    return selector["matchLabels"].items() <= pod["metadata"]["labels"].items()


def reaches(policies, source, target):
    """Whether a pod may connect to another on some port, or to an address."""

    def allowed(pod, direction, side, matches):
        rules = [rule for each in policies if selects(each["podSelector"], pod) for rule in each.get(direction, [])]
        return any(matches(peer) for rule in rules for peer in rule.get(side, []))

    def is_pod(pod):
        return lambda peer: "podSelector" in peer and selects(peer["podSelector"], pod)

    def has_address(peer):
        block = peer.get("ipBlock")
        inside = [ip_address(target) in ip_network(each) for each in [block["cidr"], *block["except"]]] if block else []
        return inside[:1] == [True] and not any(inside[1:])

    if isinstance(target, str):
        return allowed(source, "egress", "to", has_address)
    return allowed(source, "egress", "to", is_pod(target)) and allowed(target, "ingress", "from", is_pod(source))


def policies_of(within, *blueprints):
    own = [each for blueprint in blueprints for each in blueprint.policies]
    return [each["spec"] for each in [*network.run_policies(within, []), *own]]


def test_every_container_has_requests_and_limits_for_a_quota_to_count():
    for container in (container for pod in every_pod() for container in pod["spec"]["containers"]):
        for side in ("requests", "limits"):
            assert container["resources"][side].keys() == {"cpu", "memory", "ephemeral-storage"}, container["name"]


def test_only_the_recorder_has_a_token():
    with_token = [pod for pod in every_pod() if pod["spec"]["automountServiceAccountToken"]]
    assert [pod["metadata"]["labels"][names.ROLE_LABEL] for pod in with_token] == ["recorder"]


def test_the_tasks_container_has_no_key_and_cannot_write_to_the_helper_or_the_proxys_shm():
    container = task_container({})
    mounts = {each["mountPath"]: each for each in container["volumeMounts"]}
    assert "env" not in container
    assert mounts.keys() == {layout.SHARED_DIR, "/dev/shm"}
    assert mounts[layout.SHARED_DIR]["readOnly"]


@pytest.mark.parametrize(
    ("service", "capabilities", "helper_drops"),
    [
        ({}, {"drop": ["NET_RAW"], "add": []}, []),
        ({"capAdd": ["NET_RAW"]}, {"drop": [], "add": ["NET_RAW"]}, []),
        ({"capDrop": ["KILL", "CHOWN"]}, {"drop": ["CHOWN", "NET_RAW"], "add": []}, ["KILL"]),
        (
            {"capDrop": ["ALL"], "capAdd": ["SETUID"]},
            {"drop": ["ALL"], "add": ["KILL", "SETGID", "SETPCAP", "SETUID"]},
            ["KILL", "SETGID", "SETPCAP"],
        ),
    ],
)
def test_the_helper_keeps_what_it_needs_and_withholds_it_from_commands(service, capabilities, helper_drops):
    container = task_container(service)
    assert container["securityContext"]["capabilities"] == capabilities
    assert container["command"] == layout.helper_command(helper_drops)


@pytest.mark.parametrize(
    ("service", "of_run", "memory"),
    [
        ({}, {}, ("128Mi", "8Gi")),
        ({"resources": {"limits": {"memory": "2Gi"}}}, {}, ("2Gi", "2Gi")),
        ({}, {"limits": {"memory": "1Gi"}}, ("1Gi", "1Gi")),
        ({"resources": {"limits": {"memory": "32M"}}}, {}, ("32M", "32M")),
        ({"resources": {"limits": {"memory": "2Gi"}, "requests": {"memory": "1Gi"}}}, {}, ("1Gi", "2Gi")),
        ({"resources": {"limits": {"memory": "2Gi"}}}, {"requests": {"memory": "256Mi"}}, ("256Mi", "2Gi")),
        ({"resources": {"requests": {"memory": "9e9"}}}, {}, ("9e9", "9e9")),
        ({"reserve": {"memory": "12Gi"}}, {}, ("8Gi", "8Gi")),
        ({"reserve": {"memory": "2Gi"}}, {}, ("2Gi", "2Gi")),
        ({"reserve": {"memory": "2Gi"}}, {"limits": {"memory": "3Gi"}, "requests": {"memory": "1Gi"}}, ("3Gi", "3Gi")),
    ],
)
def test_a_declared_limit_is_reserved_and_ours_only_after_a_shortage(service, of_run, memory):
    result = task_container(service, context(sandbox={"resources": of_run}))["resources"]
    assert (result["requests"]["memory"], result["limits"]["memory"]) == memory


@pytest.mark.parametrize(
    ("service", "request_"),
    [
        ({}, "64Mi"),
        ({"resources": {"limits": {"ephemeral-storage": "1Gi"}}}, "1Gi"),
        ({"reserve": {"ephemeral-storage": "50Gi"}}, "10Gi"),
    ],
)
def test_disk_is_reserved_as_memory_is(service, request_):
    assert task_container(service)["resources"]["requests"]["ephemeral-storage"] == request_


def test_all_that_may_run_a_tasks_code_has_an_account_of_its_own():
    accounts = [pod["spec"]["serviceAccountName"] for pod in every_pod()[2:]]
    assert accounts == ["evalrun-sandbox"] * 3


def test_services_that_share_a_volume_share_a_claim_and_a_node():
    blueprint = build({"mounts": [DATA]}, {"mounts": [DATA]}, {"mounts": [DATA | {"volume": "own"}]})
    (claim,) = blueprint.claims
    assert claim["spec"]["accessModes"] == ["ReadWriteOnce"]
    assert [claim["metadata"]["name"] in str(pod["spec"]["volumes"]) for pod in blueprint.pods] == [True, True, False]
    assert ["affinity" in pod["spec"] for pod in blueprint.pods] == [True, True, False]


def test_a_path_is_not_expanded_as_a_variable():
    seed = build({"mounts": [DATA | {"target": "/$(HOME)"}]}).pods[0]["spec"]["containers"][2]
    assert "/$$(HOME)" in seed["command"]


def test_a_run_cannot_take_our_labels_or_variables():
    within = context(runner={"labels": {names.ROLE_LABEL: "x"}, "env": [{"name": "EVALRUN_RECORDER", "value": "x"}]})
    worker = run.worker(within, [], 0, "fd00::1")
    variables = {each["name"]: each.get("value") for each in worker["spec"]["containers"][0]["env"]}
    assert worker["metadata"]["labels"][names.ROLE_LABEL] == "worker"
    assert variables["EVALRUN_RECORDER"] == "https://[fd00::1]:7443"


def test_the_volume_has_no_owner():
    assert run.volume(context(), None)["metadata"]["ownerReferences"] == []


def test_compose_networks_hold_and_samples_never_meet():
    services = ({"networks": ["front"]}, {"networks": ["front", "back"]}, {"networks": ["back"]})
    one, other = build(*services), build(*services, uid="u2")
    policies, (agent, web, database) = policies_of(context(), one, other), one.pods
    assert reaches(policies, agent, web)
    assert reaches(policies, web, database)
    assert not reaches(policies, agent, database)
    assert not any(reaches(policies, agent, pod) for pod in [*other.pods, *every_pod()[:2]])


@pytest.mark.parametrize(
    "address", ["169.254.169.254", "10.96.0.1", "192.168.1.1", "100.100.100.200", "fd00:ec2::254", "34.118.224.1"]
)
def test_the_internet_has_no_private_link_local_or_cluster_address(address):
    within = context({"clusterCidrs": ["34.118.224.0/20"]})
    blueprint = build({"internet": "Public"}, {"internet": "Domains"}, {}, within=within)
    policies, (public, listed, closed, gateway) = policies_of(within, blueprint), blueprint.pods
    assert [reaches(policies, pod, "203.0.113.10") for pod in blueprint.pods] == [True, False, False, True]
    assert not any(reaches(policies, pod, address) for pod in blueprint.pods)
    assert [reaches(policies, pod, gateway) for pod in (public, listed, closed)] == [False, True, False]


@pytest.mark.parametrize(
    ("domain", "name", "allowed"),
    [
        ("example.org", "example.org", True),
        ("example.org", "examplexorg", False),
        ("example.org", "www.example.org", False),
        ("*.example.org", "a.b.example.org", True),
        ("*.example.org", "badexample.org", False),
        ("*.example.org", "other.test:443/.example.org", False),
    ],
)
def test_a_domain_admits_exactly_its_names(domain, name, allowed):
    assert bool(re.fullmatch(sandbox.domain_pattern(domain), name)) == allowed


@pytest.mark.parametrize(
    ("service", "strict", "lenient", "setting"),
    [
        ({"privileged": True}, {}, {"privileged": True}, "privileged"),
        ({"capAdd": ["SYS_ADMIN"]}, {}, {"capabilities": ["SYS_ADMIN"]}, "capabilities"),
        ({"capAdd": ["ALL"]}, {}, {"capabilities": ["ALL"]}, "capabilities"),
        ({"seccompUnconfined": True}, {}, {"unconfined": True}, "unconfined"),
        ({"sysctls": {"net.core.somaxconn": "1"}}, {}, {"sysctls": ["net.core.somaxconn"]}, "sysctls"),
        ({"internet": "Public"}, {"internet": "Domains"}, {}, "internet"),
        ({"resources": {"requests": {"a.io/gpu": 1}}}, {"resources": {"a.io/gpu": 0}}, {}, "resources"),
    ],
)
def test_the_ceiling_names_the_setting_that_would_allow_it(service, strict, lenient, setting):
    (excess,) = ceiling.excesses(context({"ceiling": strict}), sandbox_spec(service))
    assert f"(ceiling.{setting})" in excess
    assert ceiling.excesses(context({"ceiling": lenient}), sandbox_spec(service)) == []


def test_a_run_that_denies_the_network_gets_no_sandbox_with_it():
    assert ceiling.excesses(context(sandbox={"network": "Deny"}), sandbox_spec({"internet": "Domains"}))


@pytest.mark.parametrize("target", ["/", "/.evalrun/lib", "//tmp/../.evalrun"])
def test_no_mount_may_hide_the_helper(target):
    assert ceiling.excesses(context(), sandbox_spec({"mounts": [DATA | {"target": target}]}))


def test_the_administrators_runtime_class_comes_first():
    required = {"ceiling": {"runtimeClassName": "gvisor"}}
    assert build({"runtimeClassName": "runc"}, within=context(required)).pods[0]["spec"]["runtimeClassName"] == "gvisor"
    assert ceiling.excesses(context(required, sandbox={"runtimeClassName": "runc"}), sandbox_spec())


def test_the_charts_schema_is_current():
    fix = "python -m evalrun.controller.settings >charts/evalrun/values.schema.json"
    assert (CHART / "values.schema.json").read_text().strip() == values_schema(), fix
