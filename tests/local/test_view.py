"""The live view in Chromium, during a real run."""

import asyncio
import re

import aiohttp
import pytest
from inspect_ai.scorer import value_to_float
from playwright.async_api import expect
from yarl import URL

from evalrun.cli import feed
from evalrun.cli.feed import Choice
from evalrun.cli.output import CliError
from evalrun.recorder.view import scores
from tests.browser import page  # noqa: F401
from tests.tasks.watched import MARKUP


def script_session(address):
    url = URL(address)
    return aiohttp.ClientSession(url.origin(), headers={"Authorization": f"Bearer {url.query['token']}"})


def sample_row(page, name):  # noqa: F811
    return page.get_by_role("option").filter(has=page.get_by_text(name, exact=True))


async def test_a_run_is_watched_and_its_samples_stopped(start, page, tmp_path):  # noqa: F811
    gate = tmp_path / "gate"
    task = {"name": "watched.py@watched", "args": {"gate": str(gate), "held": ["one", "two", "three", "four"]}}
    async with start(tasks=[task]) as run, script_session(run.local.view_url) as session:
        url = run.local.view_url
        followed = []
        following = asyncio.create_task(
            feed.relay_events(lambda: feed.at(session), Choice("four"), lambda e, _: followed.append(e), follow=True)
        )
        await page.goto(url)
        await expect(sample_row(page, "quick")).to_contain_text(re.compile("completed.*worker-0"))
        await expect(page.locator("#scores")).to_contain_text(re.compile(r"provisional1\.000includes · n=1"))
        waiting = page.locator(".event.sandbox", has_text="until")

        # Two are stopped from the page, by keyboard and by mouse, and one as `evalrun stop` does it.
        await page.keyboard.type("/one")
        await expect(page.get_by_role("option")).to_have_count(1)
        for key in ("Enter", "ArrowDown", "Enter"):
            await page.keyboard.press(key)
        await expect(waiting).to_contain_text("running")
        await page.get_by_role("button", name="mark as error").click()
        await page.get_by_role("button", name="Stop", exact=True).click()
        await expect(sample_row(page, "one")).to_contain_text("errored")

        await page.goto(f"{URL(url).origin()}/#sample=0.2.1")
        await expect(page.get_by_role("heading", name="two")).to_be_visible()
        await expect(waiting).to_contain_text("running")
        await page.get_by_role("button", name="run again").click()
        await page.get_by_role("button", name="Stop", exact=True).click()
        await page.get_by_role("button", name="Attempt 1").click()
        await expect(page.locator("#attempt")).to_contain_text("Stopped")
        await expect(page.locator("#timeline")).not_to_contain_text("running")

        await sample_row(page, "three").click()
        await expect(page.get_by_role("heading", name="three")).to_be_visible()
        await expect(waiting).to_contain_text("running")
        async with feed.at(session) as source:
            await source.stop(Choice("three"), "score")
            with pytest.raises(CliError, match="sample quick is not running"):
                await source.stop(Choice("quick"), "score")
        await expect(page.locator(".event.score")).to_contain_text("includes = I")

        await sample_row(page, "four").click()
        await expect(waiting).to_contain_text("running")
        await expect(page.locator(".part.user")).to_have_text("userfour")
        await expect(page.locator(".event.repeats")).to_contain_text("8 more times")
        gate.touch()
        output = rf"{MARKUP}\x1b[2J\x1b]0;title\x07opened 42"
        await expect(page.locator(".event.tool pre")).to_have_text(output)
        await expect(waiting).not_to_contain_text("running")
        await waiting.click()
        await expect(waiting.locator(".part", has_text="output").locator("pre")).to_have_text(output)
        assert await page.locator("main img, main script").count() == 0
        await page.reload()
        await expect(page.locator("#timeline [aria-selected=true]")).to_contain_text("until")

        await following
        log = await run.log()
        await expect(page.locator("#scores")).to_contain_text("0.750accuracy")
        await expect(page.locator("#scores")).not_to_contain_text("provisional")

    assert [each["status"] for each in followed if each["kind"] == "sandbox" and "until" in each["title"]] == [
        "running",
        "done",
    ]
    assert [each["title"] for each in followed if each["kind"] == "score"] == ["includes = C"]
    samples = {sample.id: sample for sample in log.samples}
    assert "stopped by its operator" in samples["one"].error.message
    assert not samples["one"].scores
    assert [each.message.partition(":")[0] for each in samples["two"].error_retries] == ["Stopped"]
    assert samples["two"].scores["includes"].value == "C"
    assert (samples["three"].limit.type, samples["three"].scores["includes"].value) == ("operator", "I")


def test_scores_become_numbers_as_in_inspect():
    values = [
        "C",
        "I",
        "P",
        "N",
        "c",
        "Yes",
        "no",
        "TRUE",
        "false",
        "0.25",
        "-1e3",
        "inf",
        "nan",
        "",
        "x",
        True,
        3,
        [1],
    ]
    assert list(map(scores.to_float, values)) == list(map(value_to_float(), values))
