"""The two root objects, with the rules that span their fields."""

from typing import Literal

from pydantic import ConfigDict, Field

from evalrun.api.base import AnyObject, Model, rules
from evalrun.api.run import MUTABLE_FIELDS, EvalRunSpec
from evalrun.api.sandbox import EvalSandboxSpec, EvalSandboxStatus
from evalrun.api.status import EvalRunStatus

IMMUTABLE_FIELDS = tuple(
    str(field.alias) for field in EvalRunSpec.model_fields.values() if field.alias not in MUTABLE_FIELDS
)


def _immutable(field: str) -> tuple[str, str]:
    new, old = f"self.{field}", f"oldSelf.{field}"
    return (
        f"has({new}) ? has({old}) && {new} == {old} : !has({old})",
        f"{field} defines the eval and can't change: to start a new run, give the EvalRun a new name, "
        "or delete this one first",
    )


_SHORT_NAME = "size(self.metadata.name) <= 63", "the name becomes a label, so it can have at most 63 characters"
# A cancel that came after the logs were written left the outcome as it was, and mustn't stand in a retry's way.
_CANCEL_IS_FINAL = (
    "self.spec.cancel || !oldSelf.spec.cancel || oldSelf.status.phase in ['Succeeded', 'Failed']",
    "a cancelled run can't go on: start a new one",
)


class _Resource(Model):
    model_config = ConfigDict(json_schema_extra=rules(_SHORT_NAME))

    api_version: Literal["evalrun.dev/v1alpha1"]
    metadata: AnyObject


class EvalRun(_Resource):
    """Runs Inspect AI tasks on models, with a sandbox for each sample, and gives one log for each task and model."""

    model_config = ConfigDict(json_schema_extra=rules(_SHORT_NAME, _CANCEL_IS_FINAL))

    kind: Literal["EvalRun"]
    spec: EvalRunSpec = Field(
        json_schema_extra=rules(
            *map(_immutable, IMMUTABLE_FIELDS),
            ("self.models.all(a, self.models.exists_one(b, a == b))", "models lists a model twice"),
            (
                "!has(self.modelSettings) || self.modelSettings.all(name, name in self.models"
                " || has(self.modelRoles) && self.modelRoles.exists(role, self.modelRoles[role] == name))",
                "each key of modelSettings must name a model in models or modelRoles",
            ),
        )
    )
    status: EvalRunStatus = EvalRunStatus()


class EvalSandbox(_Resource):
    """The pods for one attempt at one sample. A run's recorder creates and deletes it."""

    kind: Literal["EvalSandbox"]
    spec: EvalSandboxSpec = Field(
        json_schema_extra=rules(
            ("self == oldSelf", "a sandbox can't change: create another"),
            (
                "self.services.all(a, self.services.exists_one(b, a.name == b.name))",
                "two services have the same name",
            ),
        )
    )
    status: EvalSandboxStatus = EvalSandboxStatus()
