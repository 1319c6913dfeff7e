"""A run's volume, configuration, credentials, recorder and workers."""

import base64
import hashlib
import json
from pathlib import PurePosixPath

from yarl import URL

from evalrun import kube, pki
from evalrun.api import control, names
from evalrun.api.names import Role
from evalrun.controller.manifests import common, network
from evalrun.controller.manifests.common import Context, field_variable, secret_variable
from evalrun.controller.observe import RunRef
from evalrun.controller.resources import layered
from evalrun.kube import Kind, Object

RECORDER_ACCOUNT = "evalrun-recorder"
"""One for each namespace, with a fixed name, so that a cloud's workload identity can be bound to it."""
RUN_KEY = PurePosixPath(control.RUN_FILE).name
IMAGES_KEY = "images.json"

_VOLUME_ACCESS = {"fsGroup": common.USER, "fsGroupChangePolicy": "OnRootMismatch"}


def recorder_name(run: RunRef) -> str:
    return f"{run.prefix}-recorder"


def worker_name(run: RunRef, index: int) -> str:
    return f"{run.prefix}-worker-{index}"


def config_name(run: RunRef) -> str:
    return f"{run.prefix}-run"


def source_name(run: RunRef) -> str:
    return f"{run.prefix}-source"


def service_name(run: RunRef) -> str:
    return f"evalrun-{run.prefix}"  # A Service's name must start with a letter.


def scaffolding(run: RunRef) -> list[tuple[Kind, str]]:
    """All that a finished run no longer needs. Its two ConfigMaps stay, for a retry."""
    return [
        (kube.SECRET, common.credentials_name(run)),
        (kube.SERVICE, service_name(run)),
        (kube.ROLE_BINDING, recorder_name(run)),
        *((kube.NETWORK_POLICY, name) for name in network.run_policy_names(run)),
    ]


def volume(context: Context, source: Object | None) -> Object:
    """It has no owner, so the logs outlive the run. It also says what the run's ConfigMaps must be put back as."""
    metadata = context.metadata(names.volume_name(context.run.uid))
    pod = recorder(context, [])["spec"]
    annotations = {
        names.IMAGES_ANNOTATION: context.images.model_dump_json(),
        names.SOURCE_ANNOTATION: source_hash(source or {}),
        names.READER_IMAGE_ANNOTATION: context.images.operator,
        names.READER_PLACEMENT_ANNOTATION: json.dumps({field: pod[field] for field in names.READER_PLACEMENT}),
    }
    return {
        "metadata": metadata | {"annotations": annotations},
        "spec": common.claim_spec(context, context.spec.storage.size or context.settings.storage.size),
    }


def sheltered(context: Context, claim: Object) -> list[Object]:
    """The owners of what must outlast a foreground deletion of the run, until its logs are written.

    The garbage collector leaves an object alone while one of its owners isn't being deleted.
    """
    keeper = {"apiVersion": "v1", "kind": kube.VOLUME_CLAIM.name}
    return [context.owner, keeper | {key: claim["metadata"][key] for key in ("name", "uid")}]


def config(context: Context) -> Object:
    frozen = control.RunConfig(
        **context.run._asdict(),
        spec=context.spec,
        default_image=context.images.sandbox,
        prove_isolation=context.settings.isolation.prove,
        waived=context.settings.isolation.waive or None,
    )
    return {
        "metadata": context.metadata(config_name(context.run), context.owner),
        "immutable": True,
        "data": {RUN_KEY: frozen.model_dump_json(exclude_none=True), IMAGES_KEY: context.images.model_dump_json()},
    }


def source_copy(context: Context, original: Object) -> Object:
    return {
        "metadata": context.metadata(source_name(context.run), context.owner),
        "immutable": True,
        **_files(original),
    }


def source_hash(config_map: Object) -> str:
    return hashlib.sha256(json.dumps(_files(config_map), sort_keys=True).encode()).hexdigest()


def _files(config_map: Object) -> Object:
    return {field: config_map[field] for field in ("data", "binaryData") if field in config_map}


def secret_data(issued: pki.Credentials) -> dict[str, str]:
    identities = {common.identity_key(role): pem for role, pem in issued.identities.items()}
    pems = {common.AUTHORITY_KEY: issued.authority, **identities}
    return {key: base64.b64encode(pem.encode()).decode() for key, pem in pems.items()}


def credentials(context: Context, owners: list[Object], data: dict[str, str]) -> Object:
    return {
        "metadata": context.metadata(common.credentials_name(context.run), *owners),
        "immutable": True,
        "data": data,
    }


def service(context: Context, owners: list[Object], address: str | None = None) -> Object:
    return {
        "metadata": context.metadata(service_name(context.run), *owners),
        "spec": {
            "clusterIP": address,
            "selector": context.selector(Role.RECORDER)["matchLabels"],
            "publishNotReadyAddresses": True,
            "ports": [{"name": "tls", "port": names.RECORDER_PORT}],
        },
    }


def account(context: Context) -> Object:
    annotations = context.settings.recorder.service_account_annotations
    return {"metadata": {"name": RECORDER_ACCOUNT, "annotations": annotations}, "automountServiceAccountToken": False}


def sandbox_account() -> Object:
    return {"metadata": {"name": common.SANDBOX_ACCOUNT}, "automountServiceAccountToken": False}


def role_binding(context: Context, owners: list[Object]) -> Object:
    return {
        "metadata": context.metadata(recorder_name(context.run), *owners),
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "Role" if context.settings.namespaces else "ClusterRole",
            "name": f"{context.settings.release}-recorder",
        },
        "subjects": [{"kind": "ServiceAccount", "name": RECORDER_ACCOUNT, "namespace": context.run.namespace}],
    }


def recorder(context: Context, owners: list[Object]) -> Object:
    secret = context.spec.logs.secret
    container = common.own_container(
        Role.RECORDER,
        context.images.operator,
        layered(context.settings.recorder.resources),
        command=["python", "-m", "evalrun.recorder"],
        env=[*context.credentials(Role.RECORDER), field_variable("EVALRUN_POD_IP", "status.podIP")],
        envFrom=[{"secretRef": {"name": secret}}] if secret else [],
        volumeMounts=[
            {"name": "data", "mountPath": names.DATA_DIR},
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "run", "mountPath": str(PurePosixPath(control.RUN_FILE).parent), "readOnly": True},
        ],
    )
    spec = {
        "serviceAccountName": RECORDER_ACCOUNT,
        "automountServiceAccountToken": True,
        "terminationGracePeriodSeconds": 10,
        "securityContext": _VOLUME_ACCESS,
        "containers": [container],
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": names.volume_name(context.run.uid)}},
            {"name": "tmp", "emptyDir": {}},
            {"name": "run", "configMap": {"name": config_name(context.run)}},
        ],
    }
    return common.pod(context, Role.RECORDER, context.metadata(recorder_name(context.run), *owners), spec)


def worker(context: Context, owners: list[Object], index: int, recorder_address: str) -> Object:
    source, runner = context.spec.source, context.spec.runner
    volumes: list[Object] = []
    mounts: list[Object] = []
    if source.config_map:
        volumes.append({"name": "source", "configMap": {"name": source_name(context.run)}})
        mounts.append({"name": "source", "mountPath": names.SOURCE_DIR, "readOnly": True})
    if runner.cache_claim:
        volumes.append({"name": "cache", "persistentVolumeClaim": {"claimName": runner.cache_claim}})
        mounts.append({"name": "cache", "mountPath": names.CACHE_DIR})
    container = common.own_container(
        Role.WORKER,
        source.image or context.images.runner,
        layered(context.settings.runner.resources, runner.resources),
        command=["python", "-P", "-m", "evalrun.worker"],
        env=[*(each.dump() for each in runner.env), *_worker_variables(context, index, recorder_address)],
        envFrom=[each.dump() for each in runner.env_from],
        volumeMounts=mounts,
        securityContext=common.restricted(writable=True),  # Some tasks write into site-packages as they load.
    )
    if source.image:
        del container["imagePullPolicy"]  # The user's `latest` is pulled, as in any pod of theirs.
    spec = {
        "serviceAccountName": runner.service_account_name,
        "terminationGracePeriodSeconds": 5,
        "securityContext": _VOLUME_ACCESS,
        "containers": [container],
        "volumes": volumes,
    }
    return common.pod(context, Role.WORKER, context.metadata(worker_name(context.run, index), *owners), spec)


def _worker_variables(context: Context, index: int, recorder_address: str) -> list[Object]:
    source = context.spec.source
    recorder_url = URL.build(scheme="https", host=recorder_address, port=names.RECORDER_PORT)
    variables = [
        *context.credentials(Role.WORKER),
        {"name": "EVALRUN_RECORDER", "value": str(recorder_url)},
        field_variable("EVALRUN_WORKER_UID", "metadata.uid"),
        field_variable("EVALRUN_WORKER_NAME", "metadata.name"),
        {"name": "EVALRUN_WORKER_INDEX", "value": str(index)},
        {"name": "HOME", "value": "/tmp/home"},
    ]
    if source.git and source.git.secret:
        variables.append(secret_variable("EVALRUN_GIT_USERNAME", source.git.secret, "username"))
        variables.append(secret_variable("EVALRUN_GIT_PASSWORD", source.git.secret, "password"))
    if source.pip_secret:
        variables.append(secret_variable("EVALRUN_PIP_INDEX_URL", source.pip_secret, "index-url"))
    return variables
