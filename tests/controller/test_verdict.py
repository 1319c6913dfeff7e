import pytest

from evalrun.api.sandbox import EvalSandboxStatus, ImageConfig
from evalrun.controller import diagnose, verdict
from tests.controller.objects import NOW, RUNNING, condition, ended, pod, sandbox_spec, waiting

KILLED = ended(137)
CONFIG = ImageConfig(cmd=["bash"])
SILENT_NODE = [condition("Ready", "False", at=NOW - 31), condition("ContainersReady", "True")]


def box(name="box-0", proxy=RUNNING, sandbox=RUNNING, seed=None, **fields):
    containers = {"proxy": proxy, "sandbox": sandbox} | ({"seed": seed} if seed else {})
    return {name: pod(name, "sandbox", containers, **fields)}


def start(pods, config=CONFIG, previous=None):
    return verdict.starting("box", sandbox_spec(), previous or EvalSandboxStatus(), pods, [config], NOW)


def serve(pods, previous=None):
    return verdict.serving("box", previous or start(box()), pods, NOW)


def evicted(message):
    return box(proxy=KILLED, sandbox=KILLED, phase="Failed", reason="Evicted", message=message)


def disrupted(reason):
    return box(deleted=NOW, conditions=[condition("DisruptionTarget", "True", reason)])


def test_a_ready_sandbox_says_where_its_pods_are_and_how_their_images_start():
    status = start(box(seed=ended(0, "Completed")))
    (service,) = status.services
    assert (status.phase, service.pod_uid, service.address) == ("Ready", "uid-box-0", "10.0.0.1")
    assert service.image_config == CONFIG


@pytest.mark.parametrize(
    ("pods", "config"),
    [
        (box(podIP=None), CONFIG),
        (box(sandbox=waiting("ContainerCreating")), CONFIG),
        (box(seed=RUNNING), CONFIG),
        (box(containerStatuses=[]), CONFIG),
        (box(), None),
    ],
)
def test_an_ordinary_start_changes_nothing_in_status_until_all_is_up(pods, config):
    assert start(pods, config) == EvalSandboxStatus()


@pytest.mark.parametrize(
    ("pods", "phase", "reason", "words"),
    [
        (box(sandbox=waiting("ErrImagePull", "not found")), "Pending", "ImagePull", "sandbox:1: not found"),
        (box(sandbox=waiting("InvalidImageName")), "Faulted", "ImagePull", "sandbox:1"),
        (box(sandbox=waiting("ErrImageNeverPull")), "Faulted", "ImagePull", "sandbox:1"),
        (box(sandbox=ended(128, "StartError", "exec format error")), "Faulted", "StartError", "exec format"),
        (box(seed=ended(1, message="no space")), "Faulted", "StartError", "no space"),
        (box(proxy=ended(1), sandbox=ended(128)), "Faulted", "ProxyFailed", "proxy"),
        (box(phase="Failed", reason="OutOfcpu", message="no cpu"), "Faulted", "StartError", "no cpu"),
        (box(phase="Failed", reason="SysctlForbidden", message="sysctl"), "Refused", "AdmissionRefused", "sysctl"),
        ({}, "Faulted", "Deleted", "box-0"),
        (
            box(podIP=None, conditions=[condition("PodScheduled", "False", "Unschedulable", "no gpu")]),
            "Pending",
            "Unschedulable",
            "no gpu",
        ),
    ],
)
def test_each_obstacle_to_starting_has_its_own_reason(pods, phase, reason, words):
    status = start(pods)
    assert (status.phase, status.reason) == (phase, reason)
    assert words in status.message


def test_a_reworded_cause_is_not_written_again():
    first = start(box(sandbox=waiting("ErrImagePull", "not found")))
    assert start(box(sandbox=waiting("ImagePullBackOff", "backing off")), previous=first) == first


@pytest.mark.parametrize(
    ("pods", "reason"),
    [
        ({}, "Deleted"),
        (box(uid="another"), "Deleted"),
        (box(deleted=NOW, sandbox=KILLED), "Deleted"),
        (disrupted("EvictionByEvictionAPI"), "Evicted"),
        (box(phase="Succeeded", conditions=[condition("DisruptionTarget", "True", "TerminationByKubelet")]), "Evicted"),
        (disrupted("PreemptionByScheduler"), "Preempted"),
        (disrupted("DeletionByTaintManager"), "NodeLost"),
        (box(conditions=SILENT_NODE), "NodeLost"),
        (box(proxy=ended(255, "Unknown"), sandbox=ended(255, "Unknown"), phase="Failed"), "NodeLost"),
        (box(proxy=KILLED, sandbox=KILLED, phase="Failed", reason="Terminated"), "NodeLost"),
        (evicted("The node was low on resource: ephemeral-storage."), "Evicted"),
        (box(proxy=ended(1)), "ProxyFailed"),
        (box(proxy=ended(1), sandbox=ended(1), phase="Failed"), "ProxyFailed"),
    ],
)
def test_what_the_infrastructure_does_is_a_fault(pods, reason):
    status = serve(pods)
    assert (status.phase, status.reason, status.services[0].ended) == ("Faulted", reason, None)


@pytest.mark.parametrize(
    ("pods", "ending"),
    [
        (box(sandbox=ended(137, "OOMKilled")), "OOMKilled"),
        (box(sandbox=ended(0, "Completed")), "Exited"),
        (box(sandbox=ended(1, message="The node was low on resource: memory")), "Exited"),
        (evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "), "DiskLimit"),
        (evicted('Container sandbox exceeded its local ephemeral storage limit "1Gi". '), "DiskLimit"),
        (evicted('Usage of EmptyDir volume "tmpfs-0" exceeds the limit "64Mi". '), "DiskLimit"),
    ],
)
def test_what_the_agent_does_is_never_a_fault_even_if_the_pod_is_lost_afterwards(pods, ending):
    status = serve(pods)
    assert (status.phase, status.services[0].ended) == ("Ready", ending)
    assert serve({}, status) == status


@pytest.mark.parametrize(
    "pods",
    [
        box(proxy=KILLED, sandbox=KILLED),
        box(conditions=[condition("DisruptionTarget", "True", "PreemptionByScheduler")]),
        box(conditions=[condition("Ready", "False", at=NOW - 5), condition("ContainersReady", "True")]),
    ],
    ids=["killed, reason to come", "preemption only announced", "node briefly silent"],
)
def test_no_verdict_is_given_on_half_the_facts(pods):
    assert serve(pods) == start(box())


def test_a_gateway_is_part_of_its_sandbox():
    spec = sandbox_spec({"internet": "Domains"})
    gateway = {"box-gateway": pod("box-gateway", "sandbox", {"gateway": RUNNING}, podIP="10.0.0.9")}
    ready = verdict.starting("box", spec, EvalSandboxStatus(), box() | gateway, [CONFIG], NOW)
    assert ready.gateway == "10.0.0.9"
    assert serve(box() | gateway, ready) == ready
    assert serve(box(), ready).reason == "Deleted"


def test_only_a_pod_on_a_lost_node_is_deleted_by_force():
    assert diagnose.stranded(box(deleted=NOW - 20, conditions=SILENT_NODE)["box-0"], NOW)
    assert not diagnose.stranded(box(deleted=NOW - 3600)["box-0"], NOW)


@pytest.mark.parametrize(
    ("message", "shortage"),
    [
        ("The node was low on resource: memory. Threshold quantity: 100Mi, available: 20Mi.", "memory"),
        ("The node was low on resource: ephemeral-storage. Threshold quantity: 1Gi.", "ephemeral-storage"),
        ("The node was low on resource: pids.", None),
    ],
)
def test_a_pressure_eviction_is_a_fault_that_names_what_to_reserve(message, shortage):
    status = serve(evicted(message))
    assert (status.phase, status.services[0].shortage, status.services[0].ended) == ("Faulted", shortage, None)
