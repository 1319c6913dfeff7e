"""The commands for runs in a cluster: their names, options and help."""

from typing import Annotated

import typer

from evalrun.cli.options import LOGS, Context, Folder, Namespace, NoDownload, Output, RunName, Uid, blocking, cluster
from evalrun.cli.output import CliError, Format, note, say


def register(app: typer.Typer) -> None:
    app.command("list")(list_runs)
    for command in (status, wait, download, shell, cancel, suspend, resume, retry, delete, doctor):
        app.command()(command)


@blocking
async def list_runs(
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")] = False,
    output: Output = Format.TEXT,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """List runs, and the logs that deleted runs have left."""
    from evalrun.cli import lookup, overview

    async with cluster(context, namespace) as (api, namespace):
        await lookup.installed(overview.list_runs(api, None if everywhere else namespace, output))


@blocking
async def status(
    run: RunName, uid: Uid = None, output: Output = Format.TEXT, namespace: Namespace = None, context: Context = None
) -> None:
    """Show a run's progress and scores, and why it waits."""
    from evalrun.cli import overview

    async with cluster(context, namespace) as (api, namespace):
        await overview.show_status(api, namespace, run, uid, output)


@blocking
async def wait(
    run: RunName,
    folder: Folder = LOGS,
    no_download: NoDownload = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Follow a run to its end, and download its logs.

    Exits with 0 on success, 1 if the run fails, 2 on bad usage, and 3 if a gate is missed.
    """
    from evalrun.cli.follow import follow

    async with cluster(context, namespace) as (api, namespace):
        await follow(api, namespace, run, None if no_download else folder)


@blocking
async def download(
    run: RunName,
    folder: Folder = LOGS,
    buffer: Annotated[bool, typer.Option("--buffer", help="Also fetch run.db, for `evalrun recover`.")] = False,
    uid: Uid = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Fetch a run's .eval files, finished or not."""
    from evalrun.cli.download import download_logs

    async with cluster(context, namespace) as (api, namespace):
        for path in await download_logs(api, namespace, run, folder, uid=uid, buffer=buffer):
            say(path)


@blocking
async def shell(
    run: RunName,
    sample: Annotated[str, typer.Argument(metavar="SAMPLE", help="The sample's id.")],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="In place of a shell.")] = None,
    epoch: Annotated[int | None, typer.Option(min=1, metavar="N", help="Which epoch, if several run.")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Which task, if several run.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Which model, if several run.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Another service than the default.")] = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Open a shell in a sample's sandbox, with kubectl.

    What you do there is not in the log, and can change the score.
    """
    from evalrun.cli.feed import Choice
    from evalrun.cli.shell import enter, find_pod

    async with cluster(context, namespace) as (api, namespace):
        pod = await find_pod(api, namespace, run, Choice(sample, epoch, task, model), service)
    enter(context, namespace, pod, command)


@blocking
async def cancel(run: RunName, namespace: Namespace = None, context: Context = None) -> None:
    """End a run for good, and keep what has finished."""
    await _set_spec(context, namespace, run, "is being cancelled", cancel=True)


@blocking
async def suspend(run: RunName, namespace: Namespace = None, context: Context = None) -> None:
    """Free a run's pods until it is resumed."""
    await _set_spec(context, namespace, run, "is being suspended", suspend=True)


@blocking
async def resume(run: RunName, namespace: Namespace = None, context: Context = None) -> None:
    """Go on with a suspended run."""
    await _set_spec(context, namespace, run, "goes on", suspend=False)


@blocking
async def retry(run: RunName, namespace: Namespace = None, context: Context = None) -> None:
    """Run a finished run's errored samples again."""
    from evalrun.cli import control

    async with cluster(context, namespace) as (api, namespace):
        await control.retry(api, namespace, run)
    say(f"{run} is being retried")


@blocking
async def delete(
    run: RunName,
    logs: Annotated[bool, typer.Option("--logs", help="Also delete its volume, and the logs on it.")] = False,
    uid: Uid = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Delete a run. Its logs stay, unless you add --logs."""
    from evalrun.cli import control, lookup

    async with cluster(context, namespace) as (api, namespace):
        found = await lookup.find(api, namespace, run, uid)
        if found.resource:
            await control.delete_run(api, namespace, run, found.uid)
            say(f"{run} deleted")
        elif not logs:
            raise CliError(f"only the logs of {run} are left; --logs deletes those")
        if logs:
            await control.delete_volume(api, namespace, found.uid)
            say(f"the volume of {run} ({found.uid[:8]}) deleted")
        elif found.volume:
            note(f"Its logs stay until `evalrun delete {run} --logs --uid {found.uid[:8]} -n {namespace}`.")


@blocking
async def doctor(
    timeout: Annotated[int, typer.Option(min=1, metavar="SECONDS", help="How long the trial run may take.")] = 300,
    output: Output = Format.TEXT,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Try out a cluster with a run of one sample."""
    from evalrun.cli.doctor import doctor

    async with cluster(context, namespace) as (api, namespace):
        await doctor(api, namespace, timeout, output)


async def _set_spec(context: str | None, namespace: str | None, run: str, effect: str, **fields: bool) -> None:
    from evalrun.cli import control

    async with cluster(context, namespace) as (api, namespace):
        await control.set_spec(api, namespace, run, **fields)
    say(f"{run} {effect}")
