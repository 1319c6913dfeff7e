"""`python -m evalrun.worker`: get the source, load the tasks, agree on the samples, then run what is claimed."""

import asyncio
import contextlib
import gc
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import structlog

from evalrun import logs
from evalrun.api import names, wire
from evalrun.sidecar import layout
from evalrun.worker import source
from evalrun.worker.link import Identity, Link, connect, keep_lease
from evalrun.worker.refusal import RefusalError, without_secrets

PREPARED = "--prepared"
_TERMINATION_LOG_CHARACTERS = 1000


async def work(link: Link, welcome: wire.Welcome) -> None:
    spec = welcome.config.spec
    if spec.runner.cache_claim:
        os.environ.setdefault("XDG_CACHE_HOME", names.CACHE_DIR)
    if PREPARED not in sys.argv:
        await source.prepare(spec.source, welcome.pins, link)
        if spec.source.pip:  # It may have replaced packages that this process has imported.
            os.execv(sys.executable, [sys.executable, "-P", "-m", __package__, PREPARED])
        welcome = await link.ask("hello", wire.Nothing(), wire.Welcome) if spec.source.git else welcome
    for name in (layout.IDENTITY_ENV, "EVALRUN_GIT_PASSWORD", "EVALRUN_PIP_INDEX_URL"):
        os.environ.pop(name, None)

    with _importing():
        from evalrun.worker import loading, runner, selection  # Inspect is imported only now that it is final.

    tasks = await loading.load(spec)
    agreed = await selection.Selector(welcome.config, source.root(spec.source), link).agree(tasks, welcome)
    structlog.get_logger().info("tasks loaded", logs=len(agreed))
    # Inspect imports these in the first sample, whatever the model. Now it overlaps the first sandboxes' start.
    for sdk in ("anthropic", "openai"):
        with _importing(), contextlib.suppress(ImportError):
            importlib.import_module(sdk)
    await runner.Runner(welcome, agreed, link).run()


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """Modules live for ever. Looking for garbage among them slows the import, and later stalls every sample."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


async def main() -> NoReturn:
    identity = Identity.from_environment()
    keep_lease(identity)
    async with connect(identity) as link:
        welcome = await link.ask("hello", wire.Nothing(), wire.Welcome)
        logs.configure(run=welcome.config.name, namespace=welcome.config.namespace, worker=identity.name)

        def last_words(text: str) -> None:
            if not welcome.local:
                Path(layout.TERMINATION_LOG).write_text(text[-_TERMINATION_LOG_CHARACTERS:], errors="replace")

        # With none, the kubelet would report the end of the output, where the task may have printed a key.
        last_words("it ended abruptly")
        try:
            await work(link, welcome)
        except RefusalError as refusal:
            structlog.get_logger().error("can't run", **refusal.problem.dump())
            # A dataset or an index may only be out of reach for now. Someone at a terminal would rather hear at once.
            watched = welcome.local and not welcome.selected and welcome.config.spec.workers == 1
            lasting = refusal.lasting or watched
            await link.tell("fail", wire.Failure(index=identity.index, cause=refusal.problem, lasting=lasting))
            if not lasting:
                last_words(refusal.problem.message)
                leave(1)
            await asyncio.Future()  # The operator removes this pod. Exiting would get it replaced.
        except Exception:
            structlog.get_logger().error("broke down", error=(error := without_secrets(traceback.format_exc())))
            last_words(error)
            leave(1)
        leave(0)


def leave(code: int) -> NoReturn:
    """A worker holds nothing worth saving, and a task's threads or clean-up must not keep it alive."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
asyncio.run(main())
