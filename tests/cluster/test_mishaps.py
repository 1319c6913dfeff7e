"""What an agent does to its sandbox is behaviour under test: reported, scored, and never retried."""

import hashlib

import pytest

from tests.cluster.harness import images

NOT_RUNNING = "SandboxUnavailableError: The sandbox is not running"
TIMED_OUT = "SandboxTimeoutError: Command timed out after 1 seconds"

EXPECTED = {
    "large_stdin": "50331648\n",
    "large_files": 20,
    "invalid_utf8": "\ufffd\ufffd",
    "timeout-sandbox": [TIMED_OUT, 0],
    "timeout-busybox": [TIMED_OUT, 0],
    "timeout_spares_what_timeout_1_would": ["SandboxTimeoutError", "saved\n", 1],
    "marker_in_a_read_only_root": 0,
    "container_files": ["/.dockerenv", "1", "box"],
    "ping": [0, 0],
    "hang_up_on_pid_1": "reloaded\n",
    "dns_server_with_no_network": 0,
    "dns_server": [0, 0],
    "name_with_no_network": 6,  # curl's "couldn't resolve", and not its 28 for a timeout.
    "three_gibibytes": 0,
    "memory_limit": [137, 1],
    "background": [0, 1],
    "root_on_nonroot_image": ["1000\n", "0\n"],
    "root_without_capabilities": ["0", "CapEff:", "0000000000000000"],
    "lookalike_errors": [124, 126, 137],
    "many_commands": [0, 300],
    "compose_command": "ran\n",
    "pkill_python": 0,
    "kill_everything": 0,
    "remove_everything": [127, "still here"],
    "full_disk": ["OSError: [Errno 28] No space left on device: '/small/file'", 0],
    "fork_bomb": "survived",
}


@pytest.fixture(scope="module")
def run(shared_namespace):
    tasks = [{"name": "mishaps.py@mishaps", "args": {"images": images()}}]
    run = shared_namespace.start(tasks=tasks, options={"retry_on_error": 2, "score_on_error": True}, concurrency=4)
    assert run.finished()["faults"] == {"MemoryShortage": 1}
    return run


@pytest.fixture(scope="module")
def samples(run):
    return {sample.id: sample for sample in run.log().samples}


def saw(samples, name):
    sample = samples[name]
    assert (sample.error, sample.error_retries, sample.limit) == (None, [], None)
    assert sample.scores["scored"].value == 1
    return sample.store["saw"]


@pytest.mark.parametrize("name", EXPECTED)
def test_the_sample_sees_the_right_result(samples, name):
    assert saw(samples, name) == EXPECTED[name]


def test_output_past_the_limit_keeps_its_end_and_memory_stays_flat(samples):
    seen = saw(samples, "endless_output")
    assert (seen["ends"], seen["built"]) == ([[10 << 20, "y\nend\n"]], "built\n")
    assert seen["grew_mib"] < 200  # 800 MiB went through the proxy, whose limit is 256.


def test_a_kill_of_the_whole_container_is_in_doubt_once_and_then_scored(samples):
    sample = samples["out_of_memory"]
    assert [retry.message.partition(":")[0] for retry in sample.error_retries] == ["MemoryShortage"]
    assert (sample.store["saw"], sample.scores["scored"].value) == (f"{NOT_RUNNING}: OOMKilled", 1)


def test_the_log_has_what_each_sample_was_given_and_used_and_status_counts_the_kills(run, samples):
    default, limited = (
        samples[name].metadata["evalrun"]["services"]["default"] for name in ("three_gibibytes", "memory_limit")
    )
    assert (default["requests"]["memory"], default["limits"]["memory"], "memoryKills" in default) == (
        "128Mi",
        "8Gi",
        False,
    )
    assert (limited["requests"]["memory"], limited["limits"]["memory"], limited["memoryKills"]) == ("128Mi", "128Mi", 1)
    assert 3 << 30 < default["peakMemoryBytes"] < 4 << 30
    assert default["cpuSeconds"] > 0
    assert default["cpuWaitSeconds"] > 0
    assert "2 at MemoryLimit" in run.namespace.evalrun("status", run.name).stdout


def test_killing_the_entrypoint_under_init_ends_the_sandbox_as_in_docker(samples):
    assert saw(samples, "kill_everything_under_init").startswith(NOT_RUNNING)


def test_an_error_that_comes_of_a_wrecked_sandbox_earns_no_retry(samples):
    sample = samples["kill_everything_and_let_the_error_escape"]
    assert "The sandbox is not running" in sample.error.message
    assert (sample.error_retries, sample.scores["scored"].value) == ([], 1)


def test_a_timeout_has_an_event_from_the_proxy(samples):
    (event,) = [
        each for each in samples["timeout-busybox"].events if each.event == "sandbox" and "sleep 300;" in each.cmd
    ]
    ours = event.metadata["evalrun"]
    assert (ours["error"]["type"], ours["service"], event.options) == ("timeout", "default", {"timeout": 1})


def test_an_event_has_the_size_and_hash_of_the_full_data(samples):
    (event,) = [each for each in samples["large_stdin"].events if each.event == "sandbox" and each.cmd == "wc -c"]
    digest = hashlib.sha256(b"x" * (48 << 20)).hexdigest()
    assert event.metadata["evalrun"]["input"] == {"size": 48 << 20, "sha256": digest}


def test_filling_the_disk_past_its_limit_is_scored_and_not_retried(namespace):
    run = namespace.start(
        tasks=[{"name": "mishaps.py@disk_hog"}], sandbox={"resources": {"limits": {"ephemeral-storage": "64Mi"}}}
    )
    status = run.finished()
    assert (status["faults"], status["killed"]) == ({}, {"DiskLimit": 1})
    assert saw({"hog": run.log().samples[0]}, "hog") == f"{NOT_RUNNING}: DiskLimit"
