"""`view`, `samples`, `events` and `stop`, through the port-forward and then through a reader."""

import contextlib
import json
import signal
import subprocess

from playwright.async_api import expect

from tests.browser import page  # noqa: F401
from tests.cluster.harness import ENVIRONMENT, signal_pod


@contextlib.contextmanager
def in_background(namespace, *arguments):
    command = ["evalrun", *arguments, "-n", namespace.name]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


async def test_a_run_is_watched_from_its_start_until_inspect_shows_its_log(namespace, page):  # noqa: F811
    run = namespace.start(tasks=[{"name": "watched.py@watched", "args": {"held": ["opened", "stopped"]}}])

    def samples():
        return {row["id"]: row for row in json.loads(namespace.evalrun("samples", "run", "-o", "json").stdout)}

    with (
        in_background(namespace, "view", "run", "--no-browser") as view,
        in_background(namespace, "events", "run", "-f") as events,
    ):
        await page.goto(view.stdout.readline().strip() + "#sample=0.1.1")
        waiting = page.locator(".event.sandbox", has_text="until")
        await expect(waiting).to_contain_text("running")
        pod = run.pod_of("opened")["pod"]
        await expect(page.locator("#attempt")).to_contain_text(pod)
        assert (samples()["opened"]["pod"], samples()["opened"]["worker"]) == (
            pod,
            run.pods("worker")[0]["metadata"]["name"],
        )

        signal_pod(run.pods("recorder")[0], "SIGKILL")
        await expect(page.locator("#notices")).to_contain_text("Disconnected")
        namespace.kubectl("exec", pod, "-c", "sandbox", "--", "touch", "/tmp/gate")
        await expect(page.locator(".event.tool pre")).to_contain_text("opened 42")

        run.until(lambda: "until" in namespace.evalrun("events", "run", "stopped").stdout)
        namespace.evalrun("stop", "run", "stopped", "--then", "error")
        run.finished()
        followed = events.stdout.read()
        assert events.wait() == 0

        await page.goto(view.stdout.readline().strip())
        await expect(page.get_by_text("watched").first).to_be_visible()
        await page.goto("about:blank")

    assert followed.count("opened/1  score includes = C") == 1
    assert r"\x1b[2J" in followed
    assert "\x1b" not in followed
    states = {name: row["state"] for name, row in samples().items()}
    assert states == {"quick": "completed", "opened": "completed", "stopped": "errored"}
    assert "stopped by its operator" in namespace.evalrun("events", "run", "stopped").stdout
    assert "is not running" in namespace.evalrun("stop", "run", "quick", "--then", "again", check=False).stderr


async def test_the_page_says_why_samples_are_waiting(namespace, page):  # noqa: F811
    too_much = {"requests": {"cpu": "900"}, "limits": {"cpu": "900"}}
    namespace.start(tasks=[{"name": "watched.py@watched"}], sandbox={"resources": too_much})
    with in_background(namespace, "view", "run", "--no-browser") as view:
        await page.goto(view.stdout.readline().strip() + "#state=waiting")
        await expect(page.locator("#notices")).to_contain_text("2 waiting: Unschedulable")
        await expect(page.get_by_role("option").first).to_contain_text("Insufficient cpu")
