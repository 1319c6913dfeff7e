"""Builds the plan for one loaded project."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from evalrun.api.sandbox import MAX_SERVICES, EvalSandboxSpec
from evalrun.compose import network, process, schema
from evalrun.compose.files import Tree
from evalrun.compose.images import NO_REPOSITORY, Catalog, describe_build, is_reference
from evalrun.compose.loader import Scope
from evalrun.compose.mounts import Mounts
from evalrun.compose.plan import ImageNeed, Launch, Plan
from evalrun.compose.problems import ComposeError, RefusedError, Report
from evalrun.compose.resources import resources
from evalrun.compose.validation import explain, read
from evalrun.compose.values import split_command
from evalrun.compose.variables import shown

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "i386": "386"}
_RUNTIME_CLASSES = {"runc": None, "nvidia": None, "runsc": "gvisor"}
_COMPOSE_KEYS = {"mounts": "volumes", "runtime_class_name": "runtime", "architecture": "platform"}


class Planner:
    def __init__(
        self,
        data: dict[str, Any],
        scopes: dict[str, Scope],
        report: Report,
        *,
        folder: Path,
        tree: Tree,
        catalog: Catalog,
        deny_internet: bool,
    ) -> None:
        self._report = report
        self._scopes = scopes
        self._folder = folder
        self._tree = tree
        self._catalog = catalog
        self._project = read(schema.Project, data, report) or schema.Project()
        self._reports = {name: report.at(scopes[name].file, name) for name in self._project.services}
        self._services = self._started_services()
        self._topology = network.Topology(self._project, self._services, deny_internet)
        self._mounts = Mounts(self._project, self._services, tree)

    def plan(self) -> Plan:
        pods, launches, images = [], {}, []
        for name, service in self._services.items():
            report = self._reports[name]
            need = None
            with report.checking("image" if service.build is None else "build"):
                need = self._image(name, service)
                images += [need] if need else []
            mounts, binds = self._mounts.of(name, service, report)
            pods.append(self._pod(name, service, need) | {"mounts": mounts})
            launches[name] = self._launch(name, service, binds)
        process.refuse_cycles({name: launch.depends_on for name, launch in launches.items()}, self._reports)
        spec = self._spec(pods)
        notes = [str(note) for note in self._report.notes]
        plan = Plan(spec, launches, images, notes) if spec and not self._report.problems else None
        for need in images:
            if need.image.startswith(NO_REPOSITORY):
                self._refuse_unbuilt(need)
        if plan is None or self._report.problems:
            raise ComposeError(list(self._report.problems), images, plan)
        return plan

    def _started_services(self) -> dict[str, schema.Service]:
        """The services in no profile, with the default one first."""
        services = {}
        for name, data in self._project.services.items():
            if data.get("profiles"):
                self._reports[name].note("profiles", "not started, since no profile is active")
            else:
                services[name] = read(schema.Service, data, self._reports[name]) or schema.Service()
        if len(services) > MAX_SERVICES:
            self._report.refuse("services", f"a sandbox may have at most {MAX_SERVICES}")
            raise ComposeError(list(self._report.problems))
        # Inspect takes the last that is marked, from a list that Compose has sorted.
        default = max((name for name, service in services.items() if service.is_default), default="default")
        if not services:
            self._report.refuse("services", "there are none")
        elif default not in services:
            self._report.refuse("services", "none is the default; name one `default`, or give one `x-default: true`")
        return dict(sorted(services.items(), key=lambda pair: pair[0] != default))

    def _image(self, name: str, service: schema.Service) -> ImageNeed | None:
        declared, scope = service.image or None, self._scopes[name]
        if declared and not is_reference(declared):
            raise RefusedError(f"{self._shown_image(name)} is not a valid image name")
        if mapped := self._catalog.mapped(declared, self._build_names(name, service)):
            return ImageNeed(name, declared, self._catalog.mirrored(mapped), None)
        if service.build is None:
            if not declared:
                unset = [note.message for note in self._report.notes if (note.service, note.key) == (name, "image")]
                raise RefusedError("; ".join(["a service needs an `image` or a `build`", *unset]))
            return ImageNeed(name, declared, self._catalog.mirrored(declared), None)
        section = read(schema.Build, {"context": str(scope.base)} | service.build, self._reports[name], "build")
        if section is None:
            return None
        build = describe_build(section, process.resolve(section.args, scope.lookup), service.platform, self._tree)
        return ImageNeed(name, declared, self._catalog.built(build), build)

    def _shown_image(self, name: str) -> str:
        return str(shown(self._project.services[name]["image"]))

    def _build_names(self, name: str, service: schema.Service) -> list[str]:
        """The keys that map a build, longest first: ends of its Dockerfile's path, as far as the task's folder.

        A shorter end would also catch other services' files: `Dockerfile` must not match `db/Dockerfile`.
        """
        build, scope = service.build, self._scopes[name]
        if build is None:
            return []
        if "dockerfile_inline" in build:
            path, part = scope.base / Path(scope.file).name, name
        else:
            context, dockerfile = str(build.get("context", "")), str(build.get("dockerfile", "Dockerfile"))
            path, part = Path(os.path.normpath(scope.base / context / dockerfile)), build.get("target", "")
        shortest = max(len(path.relative_to(self._folder).parts), 1) if path.is_relative_to(self._folder) else 2
        ends = ["/".join(path.parts[-count:]) for count in range(max(len(path.parts) - 1, shortest), shortest - 1, -1)]
        return [f"{end}#{part}" if part else end for end in ends]

    def _refuse_unbuilt(self, need: ImageNeed) -> None:
        name = need.service
        key = self._shown_image(name) if need.declared else self._build_names(name, self._services[name])[-1]
        self._reports[name].refuse(
            "build",
            "the cluster doesn't build images: set sandbox.images.repository and run `evalrun images build FILE` "
            f"on the EvalRun's file, or give an image for {key} in sandbox.images.map",
        )

    def _pod(self, name: str, service: schema.Service, need: ImageNeed | None) -> dict[str, Any]:
        """The fields of an `api.sandbox.Service`, which are checked with the whole spec."""
        report = self._reports[name]
        platform = (need and need.build and need.build.platform) or service.platform
        architecture = [*platform.split("/"), ""][1]
        return {
            "name": name,
            "image": need.image if need else "refused",
            "pull_policy": _pull_policy(service.pull_policy, need),
            "architecture": _ARCHITECTURES.get(architecture, architecture) or None,
            "hostname": network.hostname(service, report),
            "resources": resources(service, report),
            "read_only": service.read_only,
            "networks": self._topology.networks(service, report),
            "internet": self._topology.internet(service),
            "privileged": service.privileged,
            "cap_add": _capabilities(service.cap_add),
            "cap_drop": _capabilities(service.cap_drop),
            "sysctls": service.sysctls,
            "runtime_class_name": _RUNTIME_CLASSES.get(service.runtime or "runc", service.runtime),
            **_security_options(service, report),
        }

    def _launch(self, name: str, service: schema.Service, binds: dict[int, Path]) -> Launch:
        report = self._reports[name]
        for key in ("entrypoint", "command"):
            text = self._project.services[name].get(key)
            if isinstance(text, str) and getattr(service, key) is not None and split_command(text)[1]:
                report.note(key, "ends at its first ; & | < or >, as under Docker, since no shell reads it")
        return Launch(
            entrypoint=service.entrypoint,
            command=service.command,
            user=service.user or None,
            env=process.environment(service, self._scopes[name].lookup, self._tree, report),
            cwd=service.working_dir or None,
            init=service.init,
            restart=process.restart(service),
            health_check=process.health_check(service, report),
            ulimits=process.ulimits(service, report),
            group_add=service.group_add,
            # With a terminal, as with open input, a shell waits and doesn't end.
            keep_stdin_open=service.stdin_open or service.tty,
            depends_on=process.depends_on(service, self._services, report),
            binds=binds,
            peers=self._topology.peers(service),
            hostname=service.hostname or None,
            extra_hosts=network.extra_hosts(service, report),
        )

    def _spec(self, pods: list[dict[str, Any]]) -> EvalSandboxSpec | None:
        if not pods:
            return None
        domains = self._topology.domains if any(pod["internet"] == "Domains" for pod in pods) else []
        try:
            return EvalSandboxSpec.model_validate({"services": pods, "domains": domains})
        except ValidationError as error:
            for fault in error.errors():
                match fault["loc"]:
                    case ("services", int(index), str(field), *_):
                        key = _COMPOSE_KEYS.get(field, to_snake(field))
                        self._reports[pods[index]["name"]].refuse(key, explain(fault))
                    case ("domains", int(index)):
                        message = f"{domains[index]} must be a domain, or *. and a domain"
                        self._report.refuse("x-inspect_k8s_sandbox.allow_domains", message)
                    case _:
                        self._report.refuse("x-inspect_k8s_sandbox.allow_domains", explain(fault))
            return None


def _pull_policy(policy: str, need: ImageNeed | None) -> str:
    """`never` speaks of the image that the task names. One that stands in for it has to be pulled."""
    if policy == "never":
        return "Never" if need and need.image == need.declared else "IfNotPresent"
    return "IfNotPresent" if policy in ("missing", "if_not_present", "build") else "Always"


def _capabilities(names: list[str]) -> list[str]:
    return list(dict.fromkeys(name.upper().removeprefix("CAP_") for name in names))


def _security_options(service: schema.Service, report: Report) -> dict[str, bool]:
    fields = {}
    for option in service.security_opt:
        match re.split("[=:]", option, maxsplit=1):
            case ["seccomp", "unconfined" | "builtin" as profile]:
                fields["seccomp_unconfined"] = profile == "unconfined"
            case ["no-new-privileges"] | ["no-new-privileges", "true" | "false"]:
                fields["no_new_privileges"] = not option.endswith("false")
            case ["apparmor" | "systempaths", "unconfined"] | ["label", "disable"] if service.privileged:
                pass  # A privileged container has these already.
            case _:
                report.refuse(
                    "security_opt", f"{option} is not supported; only seccomp=unconfined and no-new-privileges are"
                )
    return fields
