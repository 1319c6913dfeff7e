"""Whether the NetworkPolicies over a sandbox's pods are ours, all of ours, and as we wrote them. Pure."""

import hashlib
from collections.abc import Collection, Iterable, Mapping

from evalrun import kube
from evalrun.api import names
from evalrun.api.control import Problem
from evalrun.api.sandbox import FOREIGN_POLICY, POLICY_CHANGED
from evalrun.controller.diagnose import Trouble
from evalrun.controller.manifests.network import run_policy_names
from evalrun.controller.observe import Policy, Sandbox

Labels = Mapping[str, str]

CHANGED = Problem(reason=POLICY_CHANGED, message="a NetworkPolicy over its pods was deleted, changed or added")


def damaged(policies: Iterable[Policy], wanted: Iterable[str]) -> set[str]:
    """The wanted names whose policy is missing or has been edited."""
    return set(wanted) - {policy.name for policy in policies if policy.generation == 1}


def opening(policies: Iterable[Policy], pods: Collection[Labels]) -> list[Policy]:
    return [each for each in policies if each.allows and any(_selects(each.selector, labels) for labels in pods)]


def is_own(policy: Policy, sandbox: Sandbox) -> bool:
    return policy.sandbox == sandbox.ref or policy.name in run_policy_names(sandbox.run)


def foreign(policies: Iterable[Policy], sandbox: Sandbox) -> Trouble | None:
    """Among policies that open the sandbox's pods."""
    if not (found := sorted(policy.name for policy in policies if not is_own(policy, sandbox))):
        return None
    return Trouble(
        FOREIGN_POLICY,
        f"policies add up, so NetworkPolicy {', '.join(found[:10])} opens sandbox pods; leave them out by adding "
        f"{{key: {names.ROLE_LABEL}, operator: NotIn, values: [sandbox]}} to its spec.podSelector.matchExpressions",
    )


def fingerprint(policies: Iterable[Policy]) -> str:
    versions = sorted(f"{policy.uid}/{policy.generation}" for policy in policies)
    return hashlib.sha256(" ".join(versions).encode()).hexdigest()[:16]


def _selects(selector: kube.Object, labels: Labels) -> bool:
    def holds(expression: kube.Object) -> bool:
        value, operator = labels.get(expression["key"]), expression["operator"]
        found = value in expression["values"] if operator in ("In", "NotIn") else value is not None
        return found == (operator in ("In", "Exists"))

    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(map(holds, selector.get("matchExpressions", ())))
