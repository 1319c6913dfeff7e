import asyncio
import hashlib
import re
import shlex
from contextlib import aclosing

import pytest
from inspect_ai.event import SandboxEvent
from inspect_ai.util._sandbox.events import content_display

from evalrun.sidecar.client import SandboxLost
from evalrun.sidecar.proxy.events import BATCH_BYTES
from tests.sidecar.rig import MIB

CONTENTS = [
    *("", "one line\n", "line\n" * 20, "line\r\n" * 21, "a\x0bb\u2028" * 30, "x" * 10_000, "x" * 10_001),
    *("😀" * 10_000, "😀" * 10_001, "é\n" * 50_000, b"", bytes(1023), bytes(1024), bytes(MIB)),
]


def digest(contents):
    data = contents.encode() if isinstance(contents, str) else contents
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


async def first_batch(feed):
    async with aclosing(feed.batches()) as batches:
        return await anext(batches)


async def test_contents_are_cut_as_inspect_cuts_them_and_hashed_whole(box):
    for contents in CONTENTS:
        await box.write("file", contents)
        await box.read("file", text=isinstance(contents, str))
        await box.exec("sh", "-c", "cat; printf warning >&2", input=contents)
    records = iter(await box.records())
    for contents in CONTENTS:
        write, read, run = (SandboxEvent.model_validate(next(records)) for _ in range(3))
        assert write.input == read.output == run.input == content_display(contents)
        text = contents if isinstance(contents, str) else contents.decode()
        assert run.output == content_display(f"warning\n\n{text}")
        hashes = (
            write.metadata["evalrun"]["input"],
            read.metadata["evalrun"]["output"],
            run.metadata["evalrun"]["stdout"],
        )
        assert hashes == (digest(contents),) * 3


async def test_a_record_is_a_sandbox_events_json(box):
    cmd = ["echo", "", "it's", "a b", "é", "--safe=@%+:,./", "$HOME\n"]
    _, stdout, _ = await box.exec(*cmd, options={"timeout": 5, "env": {"A": "1"}}, span="span")
    [record] = await box.records()
    event = SandboxEvent.model_validate(record)
    assert event.model_dump(mode="json", exclude_none=True, exclude={"uuid", "working_start"}) == record
    assert event.timestamp < event.completed
    assert (event.cmd, event.result, event.output, event.span_id) == (shlex.join(cmd), 0, stdout.decode(), "span")
    assert event.options == {"timeout": 5, "env": {"A": "1"}}
    assert event.metadata == {"evalrun": {"operation": "op1", "stdout": digest(stdout), "stderr": digest("")}}


async def test_failures_get_events(box):
    await box.lines_before_timeout("echo so far; sleep 300", 1)
    with pytest.raises(FileNotFoundError):
        await box.read("missing")
    *_, timeout, missing = await box.records()
    assert re.fullmatch(r"timeout: Command timed out after [0-9.]+ seconds\n\nso far", timeout["output"])
    assert "result" not in timeout
    assert missing["metadata"]["evalrun"]["error"] == {
        "type": "FileNotFoundError",
        "message": "No such file or directory",
    }


async def test_sealing_interrupts_what_is_pending_and_refuses_more(box):
    call = asyncio.create_task(box.sh("echo $$ >pid; sleep 300; :"))
    [pending] = await first_batch(box.feed)
    assert pending.record["pending"]
    await box.noted_pid()
    await box.feed.seal()
    [[final]] = [batch async for batch in box.feed.batches()]
    assert (final.op, final.seq > pending.seq, "pending" in final.record) == (pending.op, True, False)
    assert final.record["metadata"]["evalrun"]["error"]["type"] == "interrupted"
    for refused in (call, box.exec("true")):
        with pytest.raises(SandboxLost, match="attempt has ended"):
            await refused


async def test_a_new_recorder_gets_exactly_what_was_not_acknowledged(box, attach):
    await box.exec("echo", "committed")
    while (event := (await first_batch(box.feed))[-1]).record.get("pending"):
        pass
    box.feed.acknowledge(event.seq)
    await box.exec("echo", "not committed")
    await first_batch(box.feed)
    await box.feed.close()

    successor = attach(box.endpoint)
    assert [record["cmd"] for record in await successor.records()] == ["echo 'not committed'"]


async def test_operations_wait_once_too_much_is_unacknowledged(box):
    await box.exec("true", options={"padding": "x" * 3 * MIB})
    call = asyncio.create_task(box.exec("true"))
    while (event := (await first_batch(box.feed))[-1]).record.get("pending"):
        box.feed.acknowledge(event.seq)
    assert not call.done()
    box.feed.acknowledge(event.seq)
    assert await call == (0, b"", b"")


async def test_a_backlog_waits_in_the_proxy_until_the_recorder_has_committed_what_it_has(box):
    for word in "ab":
        await box.exec("echo", word, options={"padding": "x" * BATCH_BYTES})
    await box.feed.seal()
    await box.feed.release()  # By its answer, all that the seal let out has come.
    (event,) = await first_batch(box.feed)
    assert event.record["cmd"] == "echo a"
    box.feed.acknowledge(event.seq)
    assert [record["cmd"] for record in await box.records()][-1] == "echo b"


async def test_a_pod_that_is_stopped_is_lost_after_giving_its_evidence(box, processes):
    call = asyncio.create_task(box.sh("echo $$ >pid; sleep 300"))
    await box.noted_pid()
    processes.proxy.terminate()
    records = []

    async def record():
        async for batch in box.feed.batches():
            records.extend(event.record for event in batch)
            box.feed.acknowledge(batch[-1].seq)

    for lost in (record(), call):
        with pytest.raises(SandboxLost, match="being stopped"):
            await lost
    assert records[-1]["metadata"]["evalrun"]["error"]["type"] == "interrupted"
