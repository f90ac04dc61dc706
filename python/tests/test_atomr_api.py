"""What a client of atomr's Python module relies on."""

import asyncio
import datetime

import pytest

import terret
from terret import CodingCliHarness


async def test_a_headless_run_and_the_stream_of_all_runs(world, harness, vendor):
    assert {"claude", "codex", "antigravity"} <= set(harness.vendors())
    stream = harness.events()
    request = world.rehearsed(vendor, "say = 'Listed.'")
    running = harness.run_headless({**request, "mode": "headless", "model": None, "project": {}, "budget": {}})
    events = [await stream.recv()]
    while events[-1]["kind"] != "run_finished":
        events.append(await stream.recv())
    result = await running
    assert (result["final_text"], result["finish_reason"]) == ("Listed.", "completed")
    assert (events[0]["kind"], {event["run_id"] for event in events}) == ("run_started", {result["run_id"]})


async def test_the_stream_survives_timeouts_and_ends_with_its_harness(world):
    request = world.stand_in("cat")
    harness = CodingCliHarness.local_default()
    stream = harness.events()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(stream.recv(), 0.05)
    await harness.run_headless(request)
    del harness
    events = [event async for event in stream]
    assert (events[0]["kind"], events[-1]["kind"], await stream.recv()) == ("run_started", "run_finished", None)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"vendor": "claude", "workdir": ".", "budgte": {}}, "did you mean `budget`"),
        ({"vendor": "claude", "workdir": ".", "budget": {"wall_clock": 1.5}}, "budget.wall_clock"),
        ({"vendor": "claude", "workdir": ".", "metadata": {"a": {1}}}, "has no JSON form"),
        ({"vendor": "claude"}, "workdir"),
        ({"workdir": "."}, "vendor"),
        ("claude", "a request is a dict"),
    ],
)
def test_a_request_that_does_not_decode_raises_at_the_call(harness, given, words):
    for start in (harness.run_headless, harness.start_interactive):
        with pytest.raises(ValueError, match=words):
            start(given)


@pytest.mark.parametrize(("field", "value"), [("workdir", "missing"), ("vendor", "aider"), ("mode", "interactive")])
async def test_a_request_that_cannot_run_raises_at_the_await(world, harness, field, value):
    running = harness.run_headless({**world.rehearsed("claude", "say = 'No.'"), field: value})
    with pytest.raises(RuntimeError) as raised:
        await running
    assert raised.value.field == field


async def test_a_failed_spawn_raises_and_a_failed_cli_does_not(world):
    request = world.stand_in("exit 7")
    result = await CodingCliHarness.local_default().run_headless(request)
    assert (result["finish_reason"], result["exit_code"]) == ("process_error", 7)

    broken = world.file("broken", "#!/no/such/interpreter\n")
    broken.chmod(0o700)
    world.file("config.toml", f"[vendors.child]\nargv = ['{broken}']\nstdin = '{{prompt}}'")
    with pytest.raises(RuntimeError, match="cannot start"):
        await CodingCliHarness.local_default().run_headless(request)


async def test_cancel_applies_to_the_runs_so_far(world):
    request = world.stand_in('[ "$(cat)" = quick ] || exec sleep 600; echo done')
    harness = CodingCliHarness.local_default()
    earlier = [harness.run_headless(request) for _ in range(2)]
    assert harness.cancel() is None
    results = await asyncio.gather(*earlier, harness.run_headless(request, prompt="quick"))
    assert [result["finish_reason"] for result in results] == ["cancelled", "cancelled", "completed"]


async def read_until(session, text):
    seen = b""
    while text not in seen:
        seen += await session.read()


async def until_shown(session, text):
    """A full-screen program draws its text in pieces."""
    while text not in await session.screen():
        assert await session.read(), await session.screen()


async def test_a_real_terminal_session(world, harness, vendor):
    request = world.rehearsed(vendor, "say = 'First-reply.'", "say = 'Second-reply.'")
    session = await harness.start_interactive({**request, "mode": "interactive"})
    await until_shown(session, "First-reply.")
    assert await session.paste("Again.") is True
    await until_shown(session, "Second-reply.")
    (listed,) = harness.sessions()
    assert datetime.datetime.fromisoformat(listed["started_at"]).tzinfo and listed["started_at"].endswith("+00:00")
    assert (listed["id"], listed["vendor"], listed["tmux_session"]) == (session.id, vendor, session.tmux_session)
    await session.stop()
    assert harness.sessions() == []


async def test_keys_size_and_the_end_of_a_session(world):
    request = world.stand_in('echo ready; while read -r line; do echo "got-$line-$(stty size | tr " " x)"; done')
    harness = CodingCliHarness.local_default()
    async with harness.start_interactive(request, prompt="") as session:
        await read_until(session, b"ready")
        assert await session.resize(90, 20) is True
        while "-20x90" not in await session.screen():
            assert await session.send_keys(b"ls\n") is True
        await read_until(session, b"got-ls-20x90")
        with pytest.raises(terret.RefusedError, match="columns"):
            await session.resize(0, 0)
    while await session.read() is not None:
        pass
    assert (await session.send_keys(b"x"), await session.resize(80, 24)) == (False, False)

    other = await harness.start_interactive(request, prompt="")
    await harness.stop_session(other.id)
    assert harness.sessions() == []
    with pytest.raises(RuntimeError, match="no session"):
        await harness.stop_session("cli-sess-unknown")
