"""The chart's values. Their defaults are in values.yaml. Run as a module, this prints values.schema.json."""

import json
from collections.abc import Mapping
from typing import Literal

from pydantic import Field, IPvAnyNetwork

from evalrun.api.base import AnyObject, Model, ObjectName, Quantity, Text
from evalrun.api.control import Waivable
from evalrun.api.core import PodSettings, Resources


class Images(Model):
    """Full references."""

    operator: Text
    runner: Text
    proxy: Text
    sandbox: Text
    gateway: Text


class Container(Model):
    resources: Resources


class Pods(PodSettings):
    resources: Resources


class Recorder(Container):
    service_account_annotations: dict[str, str]


class Storage(Model):
    class_name: ObjectName | None = None
    size: Quantity


class Isolation(Model):
    prove: bool
    waive: list[Waivable] = []


class Ceiling(Model):
    """The most that any sandbox may ask for."""

    privileged: bool
    capabilities: list[str]
    unconfined: bool
    sysctls: list[str]
    internet: Literal["None", "Domains", "Public"]
    runtime_class_name: ObjectName | None = None
    resources: dict[str, Quantity]


class Values(Model):
    images: Images
    registry: str
    image_pull_secrets: list[ObjectName]
    insecure_registries: list[str]
    namespaces: list[ObjectName]
    crds: bool
    cluster_cidrs: list[IPvAnyNetwork]
    isolation: Isolation
    ceiling: Ceiling
    operator: Pods
    recorder: Recorder
    runner: Pods
    sandbox: Pods
    proxy: Container
    storage: Storage
    shared_volume_size: Quantity
    parent: AnyObject = Field(default={}, alias="global")
    """Helm sets this when the chart is a dependency."""


class Settings(Values):
    namespace: str
    """The operator's own."""
    release: str
    """The name of the chart's objects."""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Settings":
        # Each image has a variable of its own, so that kustomize can replace it.
        images = {name: environment[f"EVALRUN_{name.upper()}_IMAGE"] for name in Images.model_fields}
        own = {"images": images, "namespace": environment["EVALRUN_NAMESPACE"]}
        return cls.model_validate(json.loads(environment["EVALRUN_SETTINGS"]) | own)


def values_schema() -> str:
    return json.dumps(Values.model_json_schema(), indent=2)


if __name__ == "__main__":
    print(values_schema())
