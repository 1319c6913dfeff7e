"""A cluster that is short of room makes a run wait, and says so."""

from tests.cluster import steps
from tests.cluster.harness import images, new_namespace


def reasons(run):
    return {wait["reason"]: wait["message"] for wait in run.status.get("waiting", [])}


def test_unschedulable_samples_block_no_others_and_report_the_schedulers_reason(namespace, witness):
    run = steps.start(
        namespace,
        witness,
        args={"count": 12, "too_big": [1, 2, 3, 4], "image": images()["busybox"]},
        concurrency=4,
        sandbox={"startTimeoutSeconds": 10},
        options={"fail_on_error": False},
    )
    run.until(lambda: run.count("completed") == 8)
    assert run.count("errored") == 0
    assert "Insufficient memory" in reasons(run)["Unschedulable"]

    run.finished()
    errors = {sample.id: sample.error.message for sample in run.log().samples if sample.error}
    assert sorted(errors) == [1, 2, 3, 4]
    assert all(message.startswith("Unschedulable") and "Insufficient memory" in message for message in errors.values())


def test_a_quota_with_room_for_two_sandboxes_lets_all_finish(namespace, witness):
    namespace.kubectl("create", "quota", "small", "--hard=pods=4,limits.memory=100Gi,requests.cpu=8")
    witness.hold("middle")
    run = steps.start(namespace, witness, args={"count": 10})
    run.until(lambda: "Quota" in reasons(run) and len(witness.at("middle")) == 2)
    assert "exceeded quota" in reasons(run)["Quota"]
    assert len(run.pods("sandbox")) == 2
    witness.release()

    assert run.finished()["faults"] == {}
    steps.assert_as_if_undisturbed(run.log(), 10)


def test_an_admission_refusal_that_lasts_is_a_sample_error_with_its_own_reason(tmp_path, witness):
    with new_namespace(tmp_path, level="restricted") as namespace:  # Admits our own pods, but no sandbox.
        run = steps.start(namespace, witness, args={"count": 1}, sandbox={"startTimeoutSeconds": 5})
        assert run.finished("Failed")["faults"] == {"AdmissionRefused": 1}
        (sample,) = run.log().samples
    assert sample.error.message.startswith("AdmissionRefused")
    assert "violates PodSecurity" in sample.error.message
    assert not witness.visits


def test_32_default_sandboxes_run_at_once(namespace, witness):
    witness.hold("middle")
    run = steps.start(namespace, witness, args={"count": 32}, concurrency=32)
    run.until(lambda: len(witness.at("middle")) == 32, 240)
    witness.release()
    assert run.finished()["faults"] == {}


def test_sandboxes_that_each_hold_part_of_the_only_room_take_turns(namespace, witness):
    (node,) = namespace.get("nodes")
    percent, image = int(node["status"]["allocatable"]["memory"].removesuffix("Ki")) * 1024 // 100, images()["sandbox"]
    # While this pod is there, only the small services fit. Two of them leave no room for a large one.
    neighbour = {"name": "sleep", "image": image, "command": ["sleep", "600"]}
    spec = {"containers": [{**neighbour, "resources": {"requests": {"memory": 42 * percent}}}]}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "neighbour"}, "spec": spec})
    services = {name: {"image": image, "mem_limit": share * percent} for name, share in [("default", 60), ("db", 22)]}
    args = {"witness": witness.url, "compose": {name: {"services": services} for name in "ab"}}
    run = namespace.start(tasks=[{"name": "held.py@held", "args": args}])
    run.until(lambda: sum("nodeName" in pod["spec"] for pod in run.pods("sandbox")) == 2)
    namespace.kubectl("delete", "pod", "neighbour", "--now")

    status = run.finished()
    assert (status["samples"]["completed"], status["faults"]) == (2, {})
