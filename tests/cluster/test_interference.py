"""Someone deletes what a run owns, or adds a policy of their own. The scores stay right."""

import json

from tests.cluster import steps
from tests.cluster.harness import control, images, operator_pod, signal_pod


def policy(name, selector, **rules):
    spec = {"podSelector": selector, "policyTypes": [direction.title() for direction in rules], **rules}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec}


def held(namespace, witness, **spec):
    """Two samples are in flight, and two more are to come."""
    witness.hold("middle")
    run = steps.start(namespace, witness, concurrency=2, **spec)
    run.until(lambda: len(witness.at("middle")) == 2)
    return run


def in_flight(witness):
    """Those whose sandboxes came up first, which need not be 1 and 2."""
    return [int(visit.sample) for visit in witness.at("middle")[:2]]


def owned(run, kinds):
    return run.namespace.get(kinds, "-l", f"evalrun.dev/run={run.name}")


def test_a_namespaces_own_policy_stalls_the_run_until_it_leaves_sandboxes_out(namespace, witness):
    run = held(namespace, witness)
    exposed = {run.pod_of(sample)["pod"] for sample in in_flight(witness)}
    rules = {"ingress": [{"from": [{"podSelector": {}}]}]}
    namespace.apply(policy("allow-this-namespace", {}, **rules))
    run.until(lambda: not exposed & {pod["metadata"]["name"] for pod in run.pods("sandbox")}, 60)
    witness.release()
    stalled = run.until(lambda: (found := run.condition("Stalled")).get("status") == "True" and found)
    assert (stalled["reason"], run.count("completed")) == ("ForeignPolicy", 0)
    assert all(words in stalled["message"] for words in ("allow-this-namespace", "operator: NotIn, values: [sandbox]"))

    others = {"matchExpressions": [{"key": "evalrun.dev/role", "operator": "NotIn", "values": ["sandbox"]}]}
    namespace.apply(policy("allow-this-namespace", others, **rules))
    status = run.finished()
    log = run.log()
    steps.assert_as_if_undisturbed(log, 4)
    assert [steps.setbacks(log).get(sample) for sample in in_flight(witness)] == [["ForeignPolicy"]] * 2
    spent = log.metadata["evalrun"]["spent"]["mockllm/model"]["total_tokens"]
    assert status["spentTokens"] == spent >= status["tokens"] + 2 * 3


def test_a_deleted_policy_is_put_back_and_the_attempts_that_it_exposed_are_discarded(namespace, witness):
    run = held(namespace, witness)
    (name,) = [
        name for each in owned(run, "networkpolicies") if (name := each["metadata"]["name"]).endswith("-sandboxes")
    ]
    namespace.kubectl("delete", "networkpolicy", name, "--wait=false")
    run.until(lambda: run.status.get("faults", {}).get("PolicyChanged", 0) >= 2, 60)
    assert namespace.get("networkpolicy", name)["spec"]["policyTypes"] == ["Ingress", "Egress"]
    witness.release()

    assert set(run.finished()["faults"]) == {"PolicyChanged"}
    log = run.log()
    steps.assert_as_if_undisturbed(log, 4)
    assert [steps.setbacks(log).get(sample) for sample in in_flight(witness)] == [["PolicyChanged"]] * 2


def test_all_that_a_run_owns_is_put_back(namespace, witness):
    run = held(namespace, witness)
    kinds = "configmaps,secrets,services,rolebindings"
    before = {each["metadata"]["name"] for each in owned(run, kinds)}
    namespace.kubectl("delete", kinds, "-l", "evalrun.dev/run=run", "--wait=false")
    namespace.kubectl("delete", "pod", run.pods("worker")[0]["metadata"]["name"])
    run.until(lambda: len(witness.at("middle")) == 4)
    assert {each["metadata"]["name"] for each in owned(run, kinds)} == before
    assert len(before) == 5
    witness.release()

    assert run.finished()["faults"] == {"WorkerDeleted": 2}
    steps.assert_as_if_undisturbed(run.log(), 4)


def test_what_not_even_the_operator_remembers_is_made_anew_or_named(namespace, witness):
    run = held(namespace, witness)
    source, operator = namespace.get("configmap", "run")["data"], operator_pod()
    signal_pod(operator, "SIGSTOP")
    try:
        namespace.kubectl("delete", "configmaps,secrets,services", "-l", "evalrun.dev/run=run")
        namespace.kubectl("delete", "configmap", "run")
    finally:
        signal_pod(operator, "SIGKILL")
    run.until(lambda: run.condition("Stalled").get("reason") == "MissingConfigMap")
    namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "run"}, "data": source})
    witness.release()

    assert sum(run.finished()["faults"].values()) == 2
    steps.assert_as_if_undisturbed(run.log(), 4)


def test_a_worker_that_cannot_reach_its_recorder_says_so(namespace, witness):
    namespace.apply(policy("closed", {"matchLabels": {"evalrun.dev/role": "worker"}}, egress=[]))
    run = steps.start(namespace, witness, args={"count": 1, "boxed": False})
    run.until(lambda: run.condition("Stalled").get("reason") == "RecorderUnreachable")
    namespace.kubectl("delete", "networkpolicy", "closed")
    run.finished()


def test_a_lost_gateway_is_a_fault_even_before_the_operator_has_noticed(namespace, witness):
    service = {"image": images()["sandbox"]}
    compose = {"services": {"default": service}, "x-inspect_k8s_sandbox": {"allow_domains": ["a.internet.test"]}}
    witness.hold("held")
    run = namespace.start(
        tasks=[{"name": "held.py@held", "args": {"witness": witness.url, "compose": {"one": compose}}}]
    )
    run.until(lambda: witness.at("held"))
    (gateway,) = [pod for pod in run.pods("sandbox") if pod["metadata"]["name"].endswith("-gateway")]
    operator = operator_pod()
    signal_pod(operator, "SIGSTOP")
    try:
        signal_pod(gateway, "SIGKILL")
        witness.release()
        run.until(lambda: "attempt lost" in namespace.kubectl("logs", "-l", "evalrun.dev/role=recorder").stdout, 30)
    finally:
        signal_pod(operator, "SIGCONT")
    assert run.finished()["faults"] == {"ConnectionLost": 1}


SQUEEZE = """
for folder in $(find /sys/fs/cgroup -type d -name "pod$0"); do
    for file in memory.limit_in_bytes memory.max; do test ! -e $folder/$file || echo 300M >$folder/$file; done
done
for folder in $(find /sys/fs/cgroup -type d -name "pod$0"); do
    test ! -e $folder/memory.memsw.limit_in_bytes || echo 300M >$folder/memory.memsw.limit_in_bytes
done
"""


def test_a_kill_below_the_sandboxs_limit_is_a_fault_and_the_next_attempt_has_its_memory_reserved(namespace, witness):
    command = "python -c \"kept = b'x' * (600 << 20)\" && echo fits"
    witness.hold("held")
    args = {"witness": witness.url, "compose": {"one": {}}, "command": command}
    run = namespace.start(tasks=[{"name": "held.py@held", "args": args}])
    run.until(lambda: witness.at("held"))
    # To the container, the cgroup above it is as good as the node.
    control("node", "sh", "-ec", SQUEEZE, run.pod_of("one")["podUid"])
    witness.release()

    status = run.finished()
    (sample,) = run.log().samples
    assert (status["faults"], status["killed"], sample.store["output"]) == ({"MemoryShortage": 1}, {}, "fits\n")
    given = sample.metadata["evalrun"]["services"]["default"]
    assert given["requests"]["memory"] == given["limits"]["memory"], json.dumps(given)
