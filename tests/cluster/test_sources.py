"""Code, models and logs that live outside the cluster, on servers that these tests start."""

import base64
import contextlib
import functools
import json
import socket
import subprocess
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from inspect_ai.log import read_eval_log

from tests.cluster import steps
from tests.cluster.harness import ENVIRONMENT, HOST, TASKS, sh, signal_pod, until

PASSWORD, MODEL_KEY = "open-sesame-41", "sk-test-5c1d"


class Private(SimpleHTTPRequestHandler):
    """Files behind a password, and a chat completions endpoint behind a key."""

    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(f'user:{PASSWORD}'.encode()).decode()}":
            super().do_GET()
        else:
            self.send_error(401)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {MODEL_KEY}":
            self.send_error(401)
            return
        message = {"role": "assistant", "content": f"{request['model']} at {request['temperature']}"}
        usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
        reply = {"id": "1", "object": "chat.completion", "created": 1, "model": request["model"], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps({**reply, "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer((HOST, 0), functools.partial(Private, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{HOST}:{server.server_port}"
        server.shutdown()


def publish(folder, version):
    """A new release of a package, and a new commit of a task that uses it."""
    (index := folder / "simple" / "answers").mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(index / f"answers-{version}-py3-none-any.whl", "w") as wheel:
        info = f"answers-{version}.dist-info"
        wheel.writestr("answers.py", f"VERSION = {version}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: answers\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    (tasks := folder / "evals" / "tasks").mkdir(parents=True, exist_ok=True)
    (tasks / "from_git.py").write_text(
        f"import answers\nassert answers.VERSION == {version}\n{(TASKS / 'steps.py').read_text()}"
    )
    git = functools.partial(
        sh, "git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", cwd=tasks.parent
    )
    git("init", "-b", "main")
    git("add", ".")
    git("commit", "-m", f"Version {version}")
    git("update-server-info")
    return git("rev-parse", "HEAD").stdout.strip()


def test_private_git_and_pip_sources_are_resolved_once_and_recorded(namespace, witness, server, tmp_path):
    commit = publish(tmp_path, 1)
    login = ["--from-literal=username=user", f"--from-literal=password={PASSWORD}"]
    namespace.kubectl(
        "create",
        "secret",
        "generic",
        "login",
        *login,
        f"--from-literal=index-url=http://user:{PASSWORD}@{server}/simple",
    )
    git = {"url": f"http://{server}/evals/.git", "ref": "main", "path": "tasks", "secret": "login"}
    witness.hold("middle")
    run = namespace.start(
        source={"git": git, "pip": ["answers"], "pipSecret": "login"},
        tasks=[{"name": "from_git.py@steps", "args": {"witness": witness.url, "boxed": False}}],
    )
    run.until(lambda: witness.at("middle"))
    publish(tmp_path, 2)
    signal_pod(run.pods("worker")[0], "SIGKILL")
    run.until(lambda: run.status.get("faults"))
    witness.release()

    run.finished()
    log = run.log()
    steps.assert_as_if_undisturbed(log, 4)
    assert log.metadata["evalrun"]["source"] == {"git": commit, "pip": "answers==1"}
    assert PASSWORD not in log.model_dump_json()


ASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match

@task
def ask():
    return Task(dataset=[Sample(input="Who are you?", target="large at 0.25")], scorer=match())
"""


@pytest.mark.parametrize(("gated", "phase"), [("openai/large", "Succeeded"), (None, "Failed")])
def test_models_behind_an_openai_endpoint_get_their_key_and_settings_and_gates_judge_them(
    namespace, server, gated, phase
):
    namespace.kubectl("create", "secret", "generic", "keys", f"--from-literal=OPENAI_API_KEY={MODEL_KEY}")
    settings = {"baseUrl": f"http://{server}/v1", "args": {"responses_api": False}}
    run = namespace.start(
        files={"ask.py": ASK},
        tasks=[{"name": "ask.py"}],
        models=["openai/large", "openai/small"],
        modelSettings={"openai/large": {**settings, "config": {"temperature": 0.25}}, "openai/small": settings},
        options={"temperature": 1},
        runner={"envFrom": [{"secretRef": {"name": "keys"}}]},
        gates=[{"metric": "accuracy", "min": 0.8, "model": gated}],
    )
    status = run.finished(phase)
    assert {result["model"]: result["metrics"]["accuracy"] for result in status["results"]} == {
        "openai/large": 1,
        "openai/small": 0,
    }
    assert status["tokens"] == 14
    if phase == "Failed":
        stalled = run.condition("Stalled", status)
        assert (stalled["reason"], stalled["message"]) == (
            "GateMissed",
            "ask on openai/small: accuracy is 0, below 0.8",
        )


class Bucket:
    """SeaweedFS, which can be stopped and started again."""

    def __init__(self, folder):
        self._folder = folder
        with contextlib.ExitStack() as stack:
            self._ports = [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(8)]
        self.variables = {
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self._ports[0]}",
            "AWS_MAX_ATTEMPTS": "1",
        }
        self.files = fsspec.filesystem(
            "s3", key="key", secret="secret", endpoint_url=self.variables["AWS_ENDPOINT_URL"], use_listings_cache=False
        )

    @contextlib.contextmanager
    def serving(self):
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = [f"-{name}={port}" for name, port in zip(names, self._ports, strict=True)]
        command = [
            "weed",
            "server",
            "-s3",
            f"-ip={HOST}",
            f"-dir={self._folder}",
            "-master.volumeSizeLimitMB=16",
            *ports,
        ]
        with subprocess.Popen(
            command, env=ENVIRONMENT | self.variables, cwd=self._folder, stderr=subprocess.DEVNULL
        ) as weed:
            try:
                until(lambda: sh("curl", "-s", self.variables["AWS_ENDPOINT_URL"], check=False).returncode == 0)
                yield
            finally:
                weed.kill()


def test_s3_is_checked_before_any_token_and_a_failed_upload_is_repeated_before_the_volume_goes(
    namespace, witness, tmp_path
):
    bucket = Bucket(tmp_path)
    namespace.kubectl(
        "create",
        "secret",
        "generic",
        "s3",
        *(f"--from-literal={name}={value}" for name, value in bucket.variables.items()),
    )
    witness.hold("middle")
    run = steps.start(namespace, witness, args={"boxed": False}, logs={"url": "s3://evals/nightly", "secret": "s3"})
    run.until(lambda: run.condition("Degraded").get("reason") == "UploadFailing" and run.count("total"))
    assert not witness.visits
    with bucket.serving():
        bucket.files.makedirs("evals", exist_ok=True)  # The recorder's test file may have made it.
        run.until(lambda: witness.at("middle"))
    witness.release()
    run.until(lambda: run.count("completed") == 4 and run.condition("Degraded").get("reason") == "UploadFailing")
    assert namespace.get("pvc")

    with bucket.serving():
        (result,) = run.finished()["results"]
        run.until(lambda: not namespace.get("pvc"))
        assert bucket.files.ls("evals/nightly") == [result["log"].removeprefix("s3://")]
        bucket.files.get_file(result["log"], tmp_path / "copy.eval")
    steps.assert_as_if_undisturbed(read_eval_log(tmp_path / "copy.eval"), 4)
