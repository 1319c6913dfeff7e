import contextlib
import json

import pytest

from evalrun.cli import feed, transcript
from evalrun.cli.connect import PodGoneError
from evalrun.cli.feed import Choice
from evalrun.cli.output import Format, UsageError
from tests.view.recorded import command


@pytest.fixture
def printed(session, capsys):
    async def printed(choice, form=Format.TEXT, repeats=False, full=False):
        show = transcript.Printer(form, repeats).show
        await feed.relay_events(lambda: feed.at(session), choice, show, follow=False, full=full)
        return capsys.readouterr().out

    return printed


async def test_escapes_and_markup_are_printed_as_text(recorded, printed):
    recorded.begin("a", 0)
    await recorded.add("a", op=command("echo \x1b[2J", output="\x1b]0;title\x07[red]\rover\n12:00:00  forged"))
    heading, *output = (await printed(Choice("0"))).splitlines()
    assert heading.endswith(r"0/1  exec echo \x1b[2J")
    assert output == [" " * 10 + r"output: \x1b]0;title\x07[red]\rover", " " * 12 + "12:00:00  forged"]


async def test_polling_is_left_out_of_text_unless_it_is_asked_for(recorded, printed):
    recorded.begin("a", 0)
    await recorded.add("a", **{str(n): command("poll") for n in range(20)}, last=command("work"))
    text = await printed(Choice())
    assert (text.count("exec poll"), text.count("poll repeats"), text.count("exec work")) == (2, 1, 1)
    assert (await printed(Choice(), repeats=True)).count("exec poll") == 20
    lines = (await printed(Choice(), Format.JSON)).splitlines()
    assert [json.loads(line)["title"] for line in lines] == ["poll"] * 20 + ["work"]


async def test_a_long_text_is_cut_unless_it_is_wanted_whole(recorded, printed):
    recorded.begin("a", 0)
    await recorded.add("a", op=command("cat", output="line\n" * 20))
    assert (await printed(Choice())).count("line") == 8
    assert (await printed(Choice(), full=True)).count("line") == 20


async def test_an_unknown_sample_is_named(printed):
    with pytest.raises(UsageError, match="nightly has no sample with id 0, epoch 2"):
        await printed(Choice("0", epoch=2))


async def test_following_goes_on_from_its_cursor_when_the_recorder_is_replaced(recorded, session):
    recorded.begin("a", 0)
    await recorded.add("a", first=command("first"))
    shown = []

    @contextlib.asynccontextmanager
    async def connect():
        if shown:
            await recorded.add("a", second=command("second"))
        async with feed.at(session) as source:
            yield source

    def show(entry, _):
        shown.append(entry["title"])
        if len(shown) == 1:
            raise PodGoneError("gone")

    await feed.relay_events(connect, Choice(), show, follow=True)
    assert shown == ["first", "second"]


async def test_the_table_has_a_line_for_each_sample(recorded, session, capsys):
    recorded.begin("a", 0)
    recorded.finish("a", match="C")
    recorded.begin("b", 1)
    recorded.finish("b", error="two\nlines \x1b[0m")
    recorded.begin("c", 2)
    await recorded.ledger.buffer.write()
    async with feed.at(session) as source:
        transcript.show_samples(source.matching(Choice()), Format.TEXT)
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "ID STATE SCORE ATTEMPTS WORKER POD REASON",
        "0 completed C 1 worker-0 pod-a -",
        r"1 errored - 1 worker-0 pod-b Error: two lines \x1b[0m",
        "2 queued - 1 worker-0 pod-c Interrupted: the recorder has stopped",
    ]
