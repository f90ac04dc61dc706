import asyncio

import pytest

import terret


async def test_a_comparison_of_real_clis_and_applying_one_side(world, harness):
    script = world.script("write = { path = 'made.txt', content = 'made' }", "say = 'Done.'")
    race = await harness.compare(["claude", "codex"], prompt="Write.", workdir=".", access="edit", rehearse=script)
    assert [(result["vendor"], result["final_text"]) for result in race["results"]] == [
        ("claude", "Done."),
        ("codex", "Done."),
    ]
    assert race["completed"] == 2 and not (world.work / "made.txt").exists()
    assert b"+++ b/made.txt" in await harness.diff(race["runs"][1])
    assert (await harness.apply(race["runs"][1]))["applied"]
    assert (world.work / "made.txt").read_text().strip() == "made"
    with pytest.raises(terret.NotFoundError):
        await harness.diff("nothing")


async def test_a_named_batch_repeats_no_task(world):
    request = world.stand_in("cat")
    harness = terret.CodingCliHarness()
    tasks = [{**request, "prompt": word} for word in ("one", "two", "three")]
    first, second = await harness.batch(tasks[:2], name="words"), await harness.batch(tasks, name="words")
    assert [result["final_text"].strip() for result in second["results"]] == ["one", "two", "three"]
    assert second["runs"][:2] == first["runs"]
    with pytest.raises(terret.RefusedError) as refused:
        await harness.batch([request, {**request, "workdir": "missing"}])
    assert refused.value.field == "tasks[1].workdir" and len(world.endings()) == 3


async def test_cancelling_a_batch_stops_its_runs_and_starts_no_more(world):
    request = world.stand_in("touch ../ready; exec sleep 600")
    task = asyncio.create_task(terret.CodingCliHarness().batch([request] * 3, concurrency=1))
    world.eventually((world.root / "ready").exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    world.eventually(lambda: world.endings() == ["cancelled"])
