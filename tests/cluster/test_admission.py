"""What admission does to a sandbox's pod."""

import itertools

from tests.cluster import steps
from tests.cluster.webhook import admitting, patch


def test_a_refusal_or_an_outage_of_a_webhook_costs_no_sample(namespace, witness):
    calls = itertools.count(1)
    refusals = {1: 403, 6: 403, 7: 500}

    def decide(pod):
        code = refusals.pop(next(calls), None)
        return {"allowed": not code, "status": {"code": code or 200, "message": "not this one"}}

    with admitting(namespace, decide):
        run = steps.start(namespace, witness, args={"count": 10}, concurrency=3)
        assert (run.finished()["faults"], refusals) == ({}, {})
    steps.assert_as_if_undisturbed(run.log(), 10)


def test_a_pod_that_was_given_a_token_runs_nothing(namespace, witness):
    token = {"name": "cloud-token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
    accounts = set()

    def decide(pod):
        accounts.add(pod["spec"]["serviceAccountName"])
        return patch({"op": "add", "path": "/spec/volumes/-", "value": token})

    with admitting(namespace, decide):
        run = steps.start(namespace, witness, args={"count": 1})
        message = run.condition("Stalled", run.finished("Failed"))["message"]
    assert all(words in message for words in ("TokenInjected", "in volume cloud-token"))
    assert (accounts, witness.visits) == ({"evalrun-sandbox"}, [])
