"""Runs of the real CLIs, in the shapes that a Python user expects."""

import asyncio
import datetime

import pydantic
import pytest

import terret

WRITE = "write = { path = 'made.txt', content = \"naïve\\n\" }"


def touching(name):
    """Outside the repository, so that even a sandboxing vendor asks."""
    return f"""run = 'python3 -c "open(\\"../{name}\\", \\"w\\")"', escalate = true"""


async def test_events_of_one_run_arrive_in_order(world, harness, vendor):
    async with harness.start(**world.rehearsed(vendor, WRITE, "say = 'All dönë.'")) as run:
        events = [event async for event in run]
        result = await run.result()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["kind"], events[-1]["kind"]) == ("run_started", "run_finished")
    assert "".join(event["text"] for event in events if event["kind"] == "assistant_text_delta") == "All dönë."
    assert (result["run_id"], result["finish_reason"], result["rehearsed"]) == (run.id, "completed", True)
    assert (world.work / "made.txt").read_text() == "naïve\n"
    assert [event async for event in run.events(after=2)] == events[2:]


async def test_a_conversation_keeps_its_turns_and_closes(world, harness, vendor):
    request = world.rehearsed(vendor, "say = 'One.'", "stall = '1h'", "say = 'Three.'")
    async with harness.conversation(request, prompt="") as chat:
        assert (await chat.ask("first"))["text"] == "One."
        second = asyncio.create_task(chat.ask("second-message"))
        requests = world.root / "state/rehearsals" / chat.id / "requests.jsonl"
        await asyncio.to_thread(world.eventually, lambda: "second-message" in requests.read_text())
        await chat.interrupt()
        assert (await second)["interrupted"]
        assert await chat.send("third") == 3
    result = await chat.result()
    assert (result["finish_reason"], result["final_text"]) == ("completed", "Three.")
    with pytest.raises(terret.ConflictError):
        await chat.ask("Too late.")


@pytest.mark.parametrize(
    ("vendor", "blocking", "is_async"),
    [("claude", False, False), ("codex", False, True), ("claude", True, True), ("codex", True, False)],
)
async def test_a_callback_decides_and_its_faults_deny(world, harness, caplog, vendor, blocking, is_async):
    verdicts = {"yes": True, "refused": False, "forgot": None, "misspelt": "alow", "always": "allow_for_run"}
    names = ["yes", "refused", "forgot", "misspelt", "raises", "always", "unasked"]

    def decide(question):
        return verdicts[next(name for name in names if f"../{name}" in str(question["input"]))]

    async def decide_later(question):
        await asyncio.sleep(0)
        return decide(question)

    request = world.rehearsed(vendor, *map(touching, names), "say = 'Done.'")
    request["on_approval"] = decide_later if is_async else decide
    # The blocking call inside a running loop is how a notebook makes it.
    result = terret.run(**request) if blocking else await harness.run_headless(**request)
    assert [name for name in names if (world.root / name).exists()] == ["yes", "always", "unasked"]
    assert (result["final_text"], len(result["denied_tools"])) == ("Done.", 4)
    assert "KeyError" in result["denied_tools"][3]["reason"]
    assert [record.exc_info[0] for record in caplog.records] == [TypeError, ValueError, KeyError]


async def test_a_question_can_be_answered_by_hand(world, harness):
    async with harness.start(world.rehearsed("claude", touching("made"), "say = 'Done.'"), approvals="ask") as run:
        async for event in run:
            if event["kind"] == "approval_requested":
                await run.answer(event["approval_id"], False, "not today")
        assert (await run.result())["denied_tools"][0]["reason"] == "not today"


class Finding(pydantic.BaseModel):
    line: int


class Review(pydantic.BaseModel, strict=True):
    day: datetime.date
    findings: list[Finding]


def test_a_pydantic_model_is_the_schema(world, vendor):
    answer = "answer = { day = '2020-02-03', findings = [{ line = 7 }] }"
    result = terret.run(**world.rehearsed(vendor, answer), schema=Review)
    assert result.get("structured_output") == Review(day=datetime.date(2020, 2, 3), findings=[Finding(line=7)]), result


def test_a_blocking_run_resumes(world):
    first = terret.run("claude", "Go.", rehearse=world.script("say = 'One.'", "say = 'Two.'"))
    second = terret.run(resume=first["run_id"], prompt="More.")
    assert (first["final_text"], second["final_text"], second["workdir"]) == ("One.", "Two.", str(world.work))


async def test_many_runs_at_once_keep_their_own_results(world):
    request = world.stand_in("cat")
    harness = terret.CodingCliHarness(home=world.root / "other")
    results = await asyncio.gather(*(harness.run_headless(request, prompt=f"task {n}") for n in range(40)))
    assert [result["final_text"] for result in results] == [f"task {n}" for n in range(40)]
    assert world.endings() == []


def test_one_harness_serves_one_loop_after_another(world):
    request = world.stand_in("cat")
    harness = terret.CodingCliHarness()
    assert [asyncio.run(harness.run_headless(request, prompt=text))["final_text"] for text in "ab"] == ["a", "b"]
