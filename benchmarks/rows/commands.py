"""How long each command of the CLI takes, and the live page's data."""

import json
import re
import subprocess
import time
import urllib.request

from benchmarks import arms, cluster
from benchmarks.buffers import buffer_of
from benchmarks.cluster import RUN
from benchmarks.machine import TASKS, scratch, seconds_of, sh
from benchmarks.row import Figures, Row, Target, linear, require
from benchmarks.rows.compaction import SMALL_SAMPLE

SIZE, WRITES = "EvalRun, bytes", "status writes a second"
OWN_IMAGES = "check, a tenth as many samples with an image each, s"


def offline(_: str, samples: int) -> Figures:
    buffer, task = buffer_of(samples, *SMALL_SAMPLE), (f"{TASKS.name}@short", "-T", f"samples={samples}")
    with scratch() as folder:

        def timed(*arguments: object) -> float:
            return seconds_of(lambda: sh("evalrun", *arguments, cwd=folder))

        service = {"image": "registry.example/instance-${SAMPLE_METADATA_INSTANCE}", "command": "sleep infinity"}
        (folder / "own_images.yaml").write_text(json.dumps({"services": {"default": service}}))
        return {
            "--help, s": timed("--help"),
            "check, s": timed("check", *task),
            OWN_IMAGES: timed("check", f"{TASKS.name}@own_images", "-T", f"samples={samples // 10}"),
            "images list, s": timed("images", "list", *task),
            "run --local --limit 1, s": timed("run", *task, "--local", "--limit=1", "--model=mockllm/model"),
            "recover, s": timed("recover", buffer, "-o", "recovered"),
        }


def online(_: str, samples: int) -> Figures:
    with cluster.quiet_namespace() as namespace, scratch() as folder:
        figures: Figures = {}

        def timed(*arguments: object, note: str = "") -> None:
            command = "evalrun", "--namespace", namespace.name, *arguments
            figures[f"{arguments[0]}{note}, s"] = seconds_of(lambda: sh(*command, cwd=folder))

        def until_held() -> None:
            namespace.wait_for(f"jsonpath={{.status.samples.completed}}={samples - 1}")
            namespace.wait_for("jsonpath={.status.phase}=Running")
            namespace.wait_for("jsonpath={.status.samples.running}=1")

        before, began = cluster.api_writes(), time.monotonic()
        namespace.start("held", {"samples": samples}, {})
        until_held()
        seconds = time.monotonic() - began
        figures[WRITES] = (cluster.api_writes() - before)["PATCH evalruns/status"] / seconds
        figures[SIZE] = len(namespace.run_json())
        timed("list")
        for command in ("status", "samples", "events"):
            timed(command, RUN)
        timed("download", RUN, "-o", "unfinished", note=", while it runs")
        timed("shell", RUN, 1, "--", "true")
        figures |= _live_page(namespace.name, samples)
        timed("suspend", RUN)
        namespace.wait_for("jsonpath={.status.phase}=Suspended")
        timed("resume", RUN)
        until_held()
        timed("stop", RUN, 1, "--then=error")
        namespace.wait_for("condition=Finished")
        timed("retry", RUN)
        until_held()
        has_answered = "timeout", 60, "sh", "-c", "until [ -e /tmp/held ]; do sleep 0.1; done"
        sh("evalrun", "--namespace", namespace.name, "shell", RUN, 1, "--", *has_answered)
        timed("stop", RUN, 1, "--then=score")
        timed("wait", RUN, "--no-download", note=", from the last sample's end")
        timed("download", RUN, "-o", "finished", note=", once finished")
        arms.correct_log(folder / "finished", samples)
        timed("delete", RUN, "--logs")
        namespace.apply(cluster.evalrun("idle", "held", {}, suspend=True))
        timed("cancel", "idle")
        timed("run", f"{TASKS.name}@short", "-T", "samples=1", "--model=mockllm/model", note=", one sample")
        timed("doctor")
        return figures


def _live_page(namespace: str, samples: int) -> Figures:
    command = "evalrun", "view", RUN, "--namespace", namespace, "--no-browser"
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as view:
        try:
            url = next((found[0] for line in view.stdout or () if (found := re.search(r"http://\S+", line))), "")
            require(url, "`evalrun view` gave no address")
            announced = time.perf_counter()
            browser.open(url).read()
            origin = url.partition("/?")[0]
            page, seen = {"cursor": 0, "more": True}, set[str]()
            while page["more"]:
                page = answer = json.load(browser.open(f"{origin}/api/samples?after={page['cursor']}"))
                seen.update(row["key"] for row in answer["samples"])
            require(len(seen) == samples, f"the live page has {len(seen)} of {samples} samples")
            return {"view, s": announced - began, "live page with all its data, s": time.perf_counter() - announced}
        finally:
            view.terminate()


def _flat(figure: str) -> Target:
    return Target(f"{figure}, full over usual", linear(figure).value, at_most=1.2)


ROWS = (
    Row(
        "cli-offline",
        "The commands that need no cluster, on a dataset and a buffer of this many samples.",
        offline,
        "samples",
        {"tiny": 200, "usual": 10_000, "full": 100_000},
        targets=tuple(map(linear, ("check, s", OWN_IMAGES, "recover, s"))),
    ),
    Row(
        "cli-cluster",
        "The commands that need a cluster, on a run whose samples have all finished but one. The EvalRun's size is "
        "taken then, and its status writes until then. The live page is fetched, not drawn.",
        online,
        "samples",
        {"tiny": 5, "usual": 300, "full": 3_000},
        targets=(_flat(SIZE), _flat(WRITES), *map(linear, ("samples, s", "events, s"))),
    ),
)
