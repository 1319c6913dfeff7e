"""What the API server accepts and refuses at apply. Runs here are suspended, so none starts a pod."""

import json
import subprocess
import uuid
from pathlib import Path

import pytest
import yaml

from evalrun.controller.manifests import run, sandbox
from tests.controller.objects import context, sandbox_spec
from tests.released.test_first_release import EVAL_RUNS, includes

ROOT = Path(__file__).parents[2]
SPEC = {
    "tasks": [{"name": "tasks.py@a", "args": {"level": {"depth": 1}}}, {"name": "b", "sampleIds": [1, "two"]}],
    "models": ["mockllm/model"],
    "modelRoles": {"grader": "mockllm/grader"},
    "modelSettings": {"mockllm/grader": {"config": {"temperature": 0.5}}},
    "options": {"fail_on_error": 0.1},
    "runner": {"resources": {"limits": {"cpu": 1, "memory": "1Gi"}}},
    "gates": [{"metric": "accuracy", "min": 0.8, "max": 1}],
    "suspend": True,
}


def kubectl(*arguments, body=None, check=True):
    done = subprocess.run(["kubectl", *arguments], input=json.dumps(body), capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done


@pytest.fixture(scope="module")
def namespace():
    name = f"apply-{uuid.uuid4().hex[:8]}"
    kubectl("create", "namespace", name)
    kubectl("wait", "--for=create", "serviceaccount/default", "--namespace", name)
    yield name
    kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture
def apply(namespace):
    """Applies this test's one object, and gives what kubectl said."""
    own_name = f"run-{uuid.uuid4().hex[:8]}"

    def apply(spec, *options, kind="EvalRun", name=own_name, refused=False):
        body = {"apiVersion": "evalrun.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        done = kubectl("apply", "--namespace", namespace, "--filename=-", *options, body=body, check=not refused)
        assert bool(done.returncode) == refused, done.stdout
        return done.stderr if refused else done.stdout

    return apply


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"concurency": 4}, "concurency"),
        ({"concurrency": 0}, "spec.concurrency"),
        ({"tasks": []}, "spec.tasks"),
        ({"tasks": [{"name": "a", "limit": 1, "sampleIds": [1]}]}, "can't be combined"),
        ({"models": ["gpt"]}, "spec.models[0]"),
        ({"models": ["a/b", "a/b"]}, "lists a model twice"),
        ({"modelSettings": {"other/model": {}}}, "must name a model"),
        ({"options": {"max_samples": 3}}, "max_samples"),
        ({"gates": [{"metric": "accuracy"}]}, "needs min or max"),
        ({"gates": [{"metric": "accuracy", "min": 1, "max": 0.5}]}, "can't be above"),
        ({"sandbox": {"labels": {"evalrun.dev/role": "worker"}}}, "labels can't be set"),
        ({"sandbox": {"resources": {"limits": {"memory": "2 GB"}}}}, "memory"),
        ({"logs": {"url": "/tmp/logs"}}, "spec.logs.url"),
    ],
)
def test_an_impossible_run_is_refused_with_the_cause(apply, change, cause):
    assert cause in apply(SPEC | change, refused=True)


def test_a_name_must_fit_in_a_label(apply):
    apply(SPEC, "--dry-run=server", name="a" * 63)
    assert "at most 63" in apply(SPEC, name="a" * 64, refused=True)


def test_a_run_that_the_operator_has_not_seen_does_not_look_healthy(apply):
    assert json.loads(apply(SPEC, "--output=json"))["status"]["observedGeneration"] == -1


def test_kubectl_sees_no_change_in_the_same_manifest(apply):
    apply(SPEC)
    assert "unchanged" in apply(SPEC)


@pytest.mark.parametrize("side", ["--server-side=false", "--server-side"])
@pytest.mark.parametrize("nulls", [{}, {"tasks": [{"name": "a", "solver": None}], "logs": {"url": None}}])
def test_applying_twice_changes_nothing(apply, side, nulls):
    first, second = (json.loads(apply(SPEC | nulls, side, "--output=json")) for _ in range(2))
    assert (second["spec"], second["metadata"]["generation"]) == (first["spec"], 1)


@pytest.mark.parametrize(
    "change",
    [
        {"models": ["mockllm/other"]},
        {"source": {"configMap": "added"}},
        {"gates": None},
        {"options": {"fail_on_error": 0.2}},
        {"tasks": [{"name": "tasks.py@a", "args": {"level": {"depth": 2}}}, SPEC["tasks"][1]]},
    ],
    ids=["changed", "added", "removed", "free-form value", "free-form argument"],
)
def test_what_defines_the_eval_cannot_change(apply, change):
    apply(SPEC)
    assert f"{next(iter(change))} defines the eval and can't change: to start a new run" in apply(
        SPEC | change, refused=True
    )


def test_the_controls_can_change_but_cancelling_is_for_good(apply):
    apply(SPEC)
    apply(SPEC | {"concurrency": 2, "workers": 3, "deadlineSeconds": 60, "cancel": True})
    assert "can't go on" in apply(SPEC | {"cancel": False}, refused=True)


def test_a_sandbox_cannot_change_or_have_two_services_of_one_name(apply):
    service = {"name": "default", "image": "debian"}
    assert "same name" in apply({"services": [service, service]}, kind="EvalSandbox", refused=True)
    apply({"services": [service]}, kind="EvalSandbox")
    assert "can't change" in apply({"services": [service | {"privileged": True}]}, kind="EvalSandbox", refused=True)


@pytest.mark.parametrize(("level", "admitted"), [("baseline", [True] * 5), ("restricted", [True] * 3 + [False] * 2)])
def test_our_pods_are_restricted_and_sandboxes_are_baseline(namespace, level, admitted):
    kubectl("label", "--overwrite", "namespace", namespace, f"pod-security.kubernetes.io/enforce={level}")
    service = {"internet": "Domains", "capDrop": ["ALL"], "mounts": [{"kind": "volume", "target": "/data"}]}
    spec = sandbox_spec(service, domains=["example.org"])
    task, gateway = sandbox.blueprint(context(), "box", "uid", spec).pods
    describe = sandbox.describe_pod(context(), "describe", spec.services[0])
    recorder = run.recorder(context(), [])
    for pod in (recorder, gateway, task, describe):
        pod["spec"]["serviceAccountName"] = "default"
    answers = [
        kubectl(
            "create",
            "-n",
            namespace,
            "--dry-run=server",
            "-f-",
            body=pod | {"apiVersion": "v1", "kind": "Pod"},
            check=False,
        )
        for pod in (recorder, run.worker(context(), [], 0, "10.0.0.1"), gateway, task, describe)
    ]
    assert [not answer.returncode for answer in answers] == admitted, [answer.stderr for answer in answers]


@pytest.mark.parametrize(
    ("role", "allowed"),
    [
        ("view", {"list evalruns", "list evalsandboxes"}),
        ("edit", {"list evalruns", "list evalsandboxes", "create evalruns"}),
    ],
)
def test_the_standard_roles_cover_runs_and_cannot_write_sandboxes(namespace, role, allowed):
    kubectl("create", "rolebinding", role, "--namespace", namespace, f"--clusterrole={role}", f"--user={role}")
    asked = [f"{verb} {plural}" for verb in ("list", "create") for plural in ("evalruns", "evalsandboxes")]
    can = ["auth", "can-i", "--namespace", namespace, f"--as={role}"]
    assert {each for each in asked if not kubectl(*can, *each.split(), check=False).returncode} == allowed


def test_the_plain_install_is_current():
    generated = subprocess.check_output([ROOT / "deploy/generate.sh"], text=True)
    assert (ROOT / "deploy/install.yaml").read_text() == generated, "run `deploy/generate.sh >deploy/install.yaml`"


def test_kustomize_replaces_every_image(tmp_path):
    (tmp_path / "base").symlink_to(ROOT / "deploy")
    names = ["operator", "runner", "proxy", "sandbox", "gateway"]
    images = [{"name": f"registry.invalid/evalrun/{name}", "newName": f"mine.example/{name}"} for name in names]
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["base"], "images": images}))
    built = kubectl("kustomize", str(tmp_path)).stdout
    assert "registry.invalid" not in built
    assert all(f"mine.example/{name}:" in built for name in names)


@pytest.mark.parametrize("stored", EVAL_RUNS, ids=lambda each: each["metadata"]["name"])
def test_the_crd_keeps_all_of_a_run_from_the_first_release(namespace, apply, stored):
    name = f"old-{stored['metadata']['name']}"
    assert includes(json.loads(apply(stored["spec"], "--dry-run=server", "-o=json", name=name))["spec"], stored["spec"])
    apply(SPEC, name=name)
    patch = ["patch", "evalrun", name, "-n", namespace, "--subresource=status", "--type=merge", "--dry-run=server"]
    patched = kubectl(*patch, "-o=json", "--patch", json.dumps({"status": stored["status"]}))
    assert includes(json.loads(patched.stdout)["status"], stored["status"])
