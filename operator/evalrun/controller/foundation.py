"""All that must exist before a run's first pod does, and for as long as the run lasts. What goes is put back."""

import base64
import ssl
import time
from dataclasses import dataclass, replace

from evalrun import kube, pki
from evalrun.api import names
from evalrun.api.control import RunConfig
from evalrun.api.names import Role
from evalrun.api.status import Phase
from evalrun.controller import isolation
from evalrun.controller.cluster import Cluster, together
from evalrun.controller.diagnose import BlockedError, Trouble
from evalrun.controller.manifests import common, network
from evalrun.controller.manifests import run as manifests
from evalrun.controller.manifests.common import Context
from evalrun.controller.observe import Run, RunRef
from evalrun.controller.settings import Images, Settings
from evalrun.sidecar import tls


@dataclass(frozen=True)
class Foundation:
    context: Context
    claim: kube.Object
    source: kube.Object | None
    """The run's copy of `source.configMap`."""
    credentials: dict[str, str]
    recorder_address: str
    tls: ssl.SSLContext
    trouble: Trouble | None
    """What is gone and can't be put back."""
    checked: float

    @property
    def owners(self) -> list[kube.Object]:
        return manifests.sheltered(self.context, self.claim)


class Foundations:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._api, self._settings = cluster, cluster.api, settings
        self._laid: dict[RunRef, Foundation] = {}

    def get(self, run: RunRef) -> Foundation | None:
        return self._laid.get(run)

    def forget(self, run: RunRef) -> None:
        self._laid.pop(run, None)

    async def lay(self, run: Run, *, with_source: bool) -> Foundation:
        """Create whatever is missing, as it was before."""
        old, claim = self.get(run.ref), await self._find_claim(run)
        remembered = claim["metadata"].get("annotations", {}) if claim else {}
        images = remembered.get(names.IMAGES_ANNOTATION)
        settings = self._settings
        context = Context(
            run.ref, run.spec, Images.model_validate_json(images) if images else settings.images, settings
        )
        source, trouble = old.source if old else None, None
        if with_source:
            try:
                source = await self._source(context, source, remembered.get(names.SOURCE_ANNOTATION))
            except BlockedError as blocked:
                if claim is None:
                    raise
                trouble = blocked.trouble
        context = await self._freeze(context)
        claim = claim or await self._cluster.ensure(kube.VOLUME_CLAIM, run.namespace, manifests.volume(context, source))
        owners = manifests.sheltered(context, claim)
        await together([self.close(context, owners), self._grant(context, owners)])
        credentials = await self._credentials(context, owners, old)
        address = await self._service(context, owners, old)
        client = old.tls if old and old.credentials == credentials else _client(credentials)
        self._laid[run.ref] = Foundation(context, claim, source, credentials, address, client, trouble, time.time())
        return self._laid[run.ref]

    async def close(self, context: Context, owners: list[kube.Object]) -> None:
        """Put back each of the run's NetworkPolicies that is missing or edited. Otherwise it costs no request."""
        cluster, namespace = self._cluster, context.run.namespace
        present = cluster.policies.group(context.run)
        if not (damaged := isolation.damaged(present, network.run_policy_names(context.run))):
            return

        async def restore(manifest: kube.Object) -> None:
            if (policy := await cluster.ensure_policy(namespace, manifest)).generation > 1 or policy.run != context.run:
                await self._api.delete(kube.NETWORK_POLICY, namespace, policy.name, uid=policy.uid)
                cluster.policies.drop(policy.uid)
                await cluster.ensure_policy(namespace, manifest)

        wanted = network.run_policies(context, owners)
        await together(restore(each) for each in wanted if each["metadata"]["name"] in damaged)

    async def clear(self, run: RunRef) -> None:
        await together(self._api.delete(kind, run.namespace, name) for kind, name in manifests.scaffolding(run))

    async def _find_claim(self, run: Run) -> kube.Object | None:
        claim = await self._api.get(kube.VOLUME_CLAIM, run.namespace, names.volume_name(run.uid))
        if claim is None and run.status.volume:  # A new volume would run every sample again.
            message = f"the run's volume {run.status.volume} was deleted"
            raise BlockedError(Trouble("VolumeLost", message, ends=Phase.FAILED))
        return claim

    async def _source(self, context: Context, old: kube.Object | None, digest: str | None) -> kube.Object | None:
        """The files as they were when the run started, which is when `digest` was taken."""
        api, namespace, name = self._api, context.run.namespace, context.spec.source.config_map
        if name is None:
            return None
        if copy := await api.get(kube.CONFIG_MAP, namespace, manifests.source_name(context.run)):
            return copy
        original = old or await api.get(kube.CONFIG_MAP, namespace, name)
        if original and digest in (None, manifests.source_hash(original)):
            return await self._cluster.ensure(kube.CONFIG_MAP, namespace, manifests.source_copy(context, original))
        message = f'source.configMap "{name}" ' + ("has changed" if original else f"not found in namespace {namespace}")
        if digest:
            message += f", and the run's copy {manifests.source_name(context.run)} was deleted: put it back as it was"
        raise BlockedError(Trouble("MissingConfigMap", message, stalled=True))

    async def _freeze(self, context: Context) -> Context:
        """With the spec and images that the run started with."""
        namespace = context.run.namespace
        frozen = (await self._keep(kube.CONFIG_MAP, namespace, manifests.config(context)))["data"]
        default = await self._api.get(kube.SERVICE_ACCOUNT, namespace, "default") or {}
        return replace(
            context,
            spec=RunConfig.model_validate_json(frozen[manifests.RUN_KEY]).spec,
            images=Images.model_validate_json(frozen[manifests.IMAGES_KEY]),
            default_pull_secrets=tuple(each["name"] for each in default.get("imagePullSecrets", ())),
        )

    async def _grant(self, context: Context, owners: list[kube.Object]) -> None:
        namespace, binding = context.run.namespace, manifests.role_binding(context, owners)
        wanted = [
            (kube.SERVICE_ACCOUNT, manifests.account(context)),
            (kube.ROLE_BINDING, binding),
            (kube.SERVICE_ACCOUNT, manifests.sandbox_account()),
        ]
        account, bound, _ = await together(self._keep(kind, namespace, each) for kind, each in wanted)
        if bound["roleRef"] != binding["roleRef"]:  # The chart's `namespaces` has changed, and a roleRef can't.
            await self._api.delete(kube.ROLE_BINDING, namespace, binding["metadata"]["name"])
            await self._cluster.ensure(kube.ROLE_BINDING, namespace, binding)
        annotations = self._settings.recorder.service_account_annotations
        if missing := annotations.keys() - account["metadata"].get("annotations", {}).keys():
            patch = {"metadata": {"annotations": {key: annotations[key] for key in missing}}}
            await self._api.patch(kube.SERVICE_ACCOUNT, namespace, manifests.RECORDER_ACCOUNT, patch)

    async def _credentials(self, context: Context, owners: list[kube.Object], old: Foundation | None) -> dict[str, str]:
        run = context.run
        if not (secret := await self._api.get(kube.SECRET, run.namespace, common.credentials_name(run))):
            # While any pod names the old Secret, its kubelet would give that to new pods too.
            if old is None and await self._replace_pods(run, Role.RECORDER, Role.WORKER, Role.SANDBOX):
                raise BlockedError(Trouble("Starting", "replacing the pods, since their Secret was deleted"))
            data = old.credentials if old else manifests.secret_data(pki.issue(run.uid))
            secret = await self._cluster.ensure(
                kube.SECRET, run.namespace, manifests.credentials(context, owners, data)
            )
        return dict(secret["data"])

    async def _service(self, context: Context, owners: list[kube.Object], old: Foundation | None) -> str:
        cluster, run = self._cluster, context.run
        service = await self._api.get(kube.SERVICE, run.namespace, manifests.service_name(run))
        if service is None and old:
            try:
                manifest = manifests.service(context, owners, old.recorder_address)
                service = await cluster.ensure(kube.SERVICE, run.namespace, manifest)
            except kube.ApiError as error:
                if error.status != 422:  # Another Service has taken the address.
                    raise
        if service is None:
            await self._replace_pods(run, Role.WORKER)
            service = await cluster.ensure(kube.SERVICE, run.namespace, manifests.service(context, owners))
        return str(service["spec"]["clusterIP"])

    async def _replace_pods(self, run: RunRef, *roles: Role) -> bool:
        """Those that were started with what is about to change. They go first, so that no restart can skip this."""
        pods = [pod for role in roles for pod in self._cluster.crew(run, role)]
        await together(map(self._cluster.remove, pods))
        return bool(pods)

    async def _keep(self, kind: kube.Kind, namespace: str, manifest: kube.Object) -> kube.Object:
        existing = await self._api.get(kind, namespace, manifest["metadata"]["name"])
        return existing or await self._cluster.ensure(kind, namespace, manifest)


def _client(credentials: dict[str, str]) -> ssl.SSLContext:
    keys = (common.AUTHORITY_KEY, common.identity_key(Role.OPERATOR))
    return tls.client_context(*(base64.b64decode(credentials[key]).decode() for key in keys))
