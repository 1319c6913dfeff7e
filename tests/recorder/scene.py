"""A recorder with real proxies as local processes. The tests play the operator and the worker."""

import contextlib

from evalrun import pki
from evalrun.api import wire
from evalrun.api.control import Instruction, RunConfig
from evalrun.api.names import Role
from evalrun.api.sandbox import EvalSandboxStatus
from evalrun.recorder.backend import NotNowError
from evalrun.recorder.desk import Desk
from evalrun.recorder.ledger import Key
from evalrun.recorder.local import LocalBackend
from evalrun.recorder.run import open_run
from evalrun.sidecar import tls
from tests.controller.objects import run_spec, sandbox_spec
from tests.recorder import records

CREDENTIALS = pki.issue("uid")


class Operator(LocalBackend):
    def __init__(self, folder):
        super().__init__(folder, CREDENTIALS.authority, CREDENTIALS.identities[Role.SANDBOX])
        self.refuses_deletion = False
        self.answers = []
        """The statuses of the next sandboxes, in place of starting them."""
        self.specs = {}

    async def create(self, attempt, spec, subject):
        self.specs[attempt] = spec
        if self.answers:
            self.say(attempt, EvalSandboxStatus(**self.answers.pop(0)))
        else:
            await super().create(attempt, spec, subject)

    async def delete(self, attempt):
        if self.refuses_deletion:
            raise NotNowError("AdmissionRefused", "a webhook says no")
        return await super().delete(attempt)

    def say(self, attempt, status):
        self._changes[attempt] = status
        self._changed.notify()


class Scene:
    def __init__(self, run):
        self.run, self.operator, self.desk = run, run.backend, Desk(run, local=True)

    async def claim(self):
        poll = wire.Poll(index=0, name="worker", holding=[], stopped=[], summarizing=[])
        (claim,) = (await self.desk.poll("worker", poll)).claims
        return claim

    async def finish(self, claim, usage=None, **fields):
        sample = records.sample(Key(claim.epoch, claim.position, 0), claim.attempt, **fields)
        finish = wire.Finish(attempt=claim.attempt, sample=sample, summary=sample, scoring={}, usage=usage or {})
        await self.desk.finish("worker", finish)

    async def until(self, condition):
        assert await self.run.changed.until(lambda: condition(self.run.report()), 60)
        return self.run.report()


@contextlib.asynccontextmanager
async def scene(folder, samples, boxed=True, proof=None, answers=(), sandbox=None, services=1, **config):
    spec = run_spec(sandbox=sandbox or {})
    operator = Operator(folder / "sandboxes")
    operator.proof, operator.answers = proof, list(answers)
    context = tls.client_context(CREDENTIALS.authority, CREDENTIALS.identities[Role.RECORDER])
    run_config = RunConfig(name="run", namespace="", uid="uid", spec=spec, default_image="image")
    shape = sandbox_spec(*[{}] * services)
    async with open_run(run_config, folder, operator, context) as run:
        await run.sync(Instruction(concurrency=1, workers=1))
        await run.ledger.buffer.write(records.SOURCE)
        scene = Scene(run)
        shapes = {"shapes": {"shape": shape}, "shape_of": lambda _: "shape"} if boxed else {}
        await scene.desk.select("worker", records.selection(samples, **shapes, **config))
        try:
            yield scene
        finally:
            operator.refuses_deletion = False
