"""Compose files and their images on the cluster."""

import base64
import io
import json
import secrets
import subprocess
import tarfile

import pytest

from evalrun.controller.manifests import sandbox
from tests import corpus
from tests.cluster.harness import ENVIRONMENT, HOST, TASKS, Run, control, images, new_namespace, sh, until
from tests.controller.objects import context

PRIVATE_REGISTRY = f"{HOST}:5001"


@pytest.fixture
def plain_http(tmp_path):
    """What lets buildah use the development registries."""
    settings = tmp_path / "registries.conf"
    settings.write_text(
        "".join(f'[[registry]]\nlocation = "{HOST}:{port}"\ninsecure = true\n' for port in (5000, 5001))
    )
    return ["env", f"CONTAINERS_REGISTRIES_CONF={settings}", "BUILDAH_ISOLATION=chroot"]


def test_ten_samples_of_several_services_run_at_once_each_in_its_own_world(namespace, plain_http):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(TASKS / "shop", ".", filter=lambda entry: None if "__pycache__" in entry.name else entry)
    source = {"source.tar.gz": base64.b64encode(packed.getvalue()).decode()}
    known = {name: images()[name] for name in ("sandbox", "busybox")}
    spec = {
        "source": {"configMap": "shop"},
        "tasks": [{"name": "shop.py", "args": {"base": known["sandbox"]}}],
        "models": ["mockllm/model"],
        "sandbox": {
            "images": {"map": known, "repository": f"{HOST}:5000/built-{secrets.token_hex(3)}"},
            "resources": {"requests": {"cpu": "10m"}},  # So that all 40 pods fit on two cores.
        },
    }
    objects = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "shop"}, "binaryData": source},
        {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", "metadata": {"name": "shop"}, "spec": spec},
    ]
    (file := namespace.folder / "shop.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    run = Run(namespace, "shop")
    namespace.apply(objects[0], {**objects[1], "spec": {**spec, "concurrency": 1}})
    run.until(lambda: "evalrun images build" in json.dumps(run.status.get("waiting")))
    namespace.kubectl("delete", "evalrun", "shop")

    sh(*plain_http, "evalrun", "images", "build", file)
    namespace.apply(*objects)
    assert run.finished()["faults"] == {}
    samples = run.log().samples
    assert len(samples) == 10
    for sample in samples:
        stock = f"apples for owner-{sample.id}"
        assert sample.store == {
            "by name": stock,
            "by alias": stock,
            "database by name": "unknown",
            "database by address": "blocked",
            "database from the web": stock,
            "uploads": "from-the-image\nstarted\nread-only",
        }
    assert not [claim for claim in namespace.get("pvc") if "shared" in claim["metadata"]["name"]]


def build(base, name):
    """An image that starts with an ENTRYPOINT, a CMD and a USER of its own."""
    container = sh("buildah", "from", "--tls-verify=false", base).stdout.strip()
    entrypoint = json.dumps(["sh", "-c", 'echo "$(id -un) $0 $*" >/tmp/started; exec sleep 9999', "entrypoint"])
    sh(
        "buildah",
        "config",
        "--entrypoint",
        entrypoint,
        "--cmd",
        "cmd",
        "--user",
        "agent",
        "--label",
        f"name={name}",
        container,
    )
    sh("buildah", "commit", "--rm", container, name)


@pytest.fixture
def private_registry(tmp_path):
    # The bcrypt hash of "secret".
    (tmp_path / "users").write_text("user:$2b$04$b2JocgE8ok3CnRLJAxndpeCFrCyzhXLNBwn9P0bmqF3wBrAsrOuWW\n")
    settings = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": PRIVATE_REGISTRY},
        "auth": {"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}},
    }
    (tmp_path / "registry.yaml").write_text(json.dumps(settings))
    options = {"env": ENVIRONMENT, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yaml"], **options) as registry:
        try:
            until(lambda: "UNAUTHORIZED" in sh("curl", "-s", f"{PRIVATE_REGISTRY}/v2/", check=False).stdout)
            yield
        finally:
            registry.terminate()


def test_an_image_starts_as_it_says_whether_mirrored_loaded_or_known_only_to_the_node(
    namespace, witness, private_registry, tmp_path
):
    names = {how: f"localhost/{how}:{secrets.token_hex(3)}" for how in ("mirrored", "loaded", "node-only")}
    for how, name in names.items():
        build(images()["nonroot"], name)
        target = (
            f"docker://{PRIVATE_REGISTRY}/hub/library/private:1"
            if how == "mirrored"
            else f"docker-archive:{tmp_path / how}:{name}"
        )
        sh("buildah", "push", "--tls-verify=false", "--creds=user:secret", name, target)
        sh("buildah", "rmi", name)
    sh("make", "load", f"ARCHIVE={tmp_path / 'loaded'}")
    control("load", tmp_path / "node-only")
    login = [f"--docker-server={PRIVATE_REGISTRY}", "--docker-username=user", "--docker-password=secret"]
    namespace.kubectl("create", "secret", "docker-registry", "pull", *login)

    names["mirrored"] = "private:1"
    files = {how: {"services": {"default": {"image": name}}} for how, name in names.items()}
    files["overridden"] = {"services": {"default": {"image": names["node-only"], "command": "other"}}}
    command = "until test -s /tmp/started; do sleep 0.1; done; cat /tmp/started; id -un"
    run = namespace.start(
        tasks=[{"name": "held.py@held", "args": {"witness": witness.url, "compose": files, "command": command}}],
        sandbox={"images": {"mirrors": {"docker.io": f"{PRIVATE_REGISTRY}/hub"}, "pullSecrets": ["pull"]}},
    )
    run.finished()
    expected = dict.fromkeys(names, "agent entrypoint cmd\nagent\n") | {"overridden": "agent entrypoint other\nagent\n"}
    assert {sample.id: sample.store["output"] for sample in run.log().samples} == expected
    described = {
        event["involvedObject"]["name"]
        for event in namespace.get("events")
        if "describe" in event["involvedObject"]["name"]
    }
    assert len(described) == 1


def test_the_api_server_accepts_the_pods_and_policies_of_every_file_in_inspect_evals(tmp_path):
    objects = {}
    for number, spec in enumerate(
        {plan.spec.model_dump_json(): plan.spec for plan in corpus.plans().values()}.values()
    ):
        blueprint = sandbox.blueprint(context(), f"box-{number}", f"uid-{number}", spec)
        objects[number] = [
            {
                "apiVersion": "evalrun.dev/v1alpha1",
                "kind": "EvalSandbox",
                "metadata": {"name": f"box-{number}"},
                "spec": spec.dump(),
            },
            *({"apiVersion": "v1", "kind": "Pod", **pod} for pod in blueprint.pods),
            *({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", **each} for each in blueprint.policies),
            *({"apiVersion": "v1", "kind": "PersistentVolumeClaim", **each} for each in blueprint.claims),
        ]
    bodies = [body for each in objects.values() for body in each]
    assert len(corpus.plans()) == 146
    with new_namespace(tmp_path, level="privileged") as namespace:
        namespace.kubectl("create", "serviceaccount", "evalrun-sandbox")
        created = namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin="\n".join(map(json.dumps, bodies)))
    assert created.stdout.count("created") == len(bodies)
