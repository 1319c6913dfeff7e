import pytest

from evalrun.api import names
from evalrun.controller import isolation
from evalrun.controller.manifests import sandbox
from evalrun.controller.observe import Policy, timestamp
from tests.controller.objects import NOW, context, sandbox_spec

(POD,) = sandbox.blueprint(context(), "box", "u1", sandbox_spec()).pods
LABELS = POD["metadata"]["labels"]


def policy(selector=None, uid="p", generation=1, **rules):
    metadata = {"namespace": "evals", "name": "theirs", "uid": uid, "resourceVersion": "1", "generation": generation}
    spec = {"podSelector": selector or {}, "policyTypes": ["Ingress", "Egress"], **rules}
    return Policy.of({"metadata": metadata | {"creationTimestamp": timestamp(NOW)}, "spec": spec})


def where(operator, *values, key=names.ROLE_LABEL):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("given", "opens"),
    [
        (policy(egress=[{"ports": [{"port": 53}]}]), True),
        (policy(ingress=[{"from": [{"podSelector": {}}]}]), True),
        (policy(), False),
        (policy({"matchLabels": {"app": "web"}}, egress=[{}]), False),
        (policy(where("NotIn", "sandbox"), egress=[{}]), False),
        (policy(where("NotIn", "web", key="app"), egress=[{}]), True),
        (policy(where("In", "worker", "sandbox"), egress=[{}]), True),
        (policy(where("Exists"), egress=[{}]), True),
        (policy(where("DoesNotExist"), egress=[{}]), False),
    ],
)
def test_a_policy_opens_a_sandbox_if_it_selects_it_and_allows_anything(given, opens):
    assert bool(isolation.opening([given], [LABELS])) == opens


def test_a_policy_that_was_edited_or_put_back_is_not_the_same():
    versions = [[policy()], [policy(generation=2)], [policy(uid="again")], [policy(), policy(uid="more")], []]
    assert len(set(map(isolation.fingerprint, versions))) == len(versions)
    assert [isolation.damaged(each, ["theirs"]) for each in versions] == [set(), {"theirs"}, set(), set(), {"theirs"}]
