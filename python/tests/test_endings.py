"""However Python lets go of a run, it ends and is stored as cancelled."""

import asyncio
import os
import signal
import threading

import pytest

import terret

SLEEPER = "echo $$ > ../pid.new; mv ../pid.new ../pid; exec sleep 600"


def await_child(world):
    world.eventually((world.root / "pid").exists)


def assert_cancelled(world):
    assert world.endings() == ["cancelled"]
    with pytest.raises(ProcessLookupError):
        os.kill(int((world.root / "pid").read_text()), 0)


async def test_cancelling_the_task_of_a_real_cli(world, harness, vendor):
    events = harness.events()
    request = world.rehearsed(vendor, "run = 'sleep 600'")
    task = asyncio.create_task(harness.run_headless(request, allow=["shell"]))
    while (await events.recv())["kind"] != "tool_call_started":
        pass
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert world.endings() == ["cancelled"]


async def test_cancelling_a_task_before_its_first_step(world):
    request = world.stand_in(SLEEPER)
    task = asyncio.create_task(terret.CodingCliHarness().run_headless(request))
    await_child(world)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    world.eventually(lambda: world.endings() != [None])
    assert_cancelled(world)


async def test_a_timeout_around_the_events(world):
    request = world.stand_in(SLEEPER)
    run = await terret.CodingCliHarness().start(request)
    await_child(world)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.1):
            async for _ in run:
                pass
    assert_cancelled(world)


async def test_leaving_the_block(world):
    request = world.stand_in(SLEEPER)
    async with terret.CodingCliHarness().start(request) as run:
        await_child(world)
    assert_cancelled(world)
    assert (await run.result())["finish_reason"] == "cancelled"


async def test_dropping_a_run_that_has_a_callback(world, harness):
    run = await harness.start(world.rehearsed("claude", "stall = '1h'"), on_approval=lambda _: True)
    events = run.events()
    del run
    assert [event async for event in events][-1]["reason"] == "cancelled"


async def test_a_session_whose_caller_gave_up_is_stopped(world):
    request = world.stand_in(SLEEPER)
    harness = terret.CodingCliHarness()
    opening = harness.start_interactive(request, prompt="")
    await_child(world)
    opening.close()
    world.eventually(lambda: harness.sessions() == [])
    assert [session["closed"] for session in world.listing("session", "list")] == [True]


@pytest.mark.parametrize(
    "call", ["terret.run(**request)", "asyncio.run(terret.CodingCliHarness().run_headless(request))"]
)
def test_ctrl_c(world, call):
    request = world.stand_in(SLEEPER)
    program = f"import asyncio, terret\nrequest = {request}\ntry: {call}\nexcept KeyboardInterrupt: input('caught\\n')"
    python = world.python(program)
    await_child(world)
    python.send_signal(signal.SIGINT)
    assert python.stdout.readline() == "caught\n"
    assert_cancelled(world)


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=terret.run, kwargs=request, daemon=True).start()",
        "threading.Thread(target=asyncio.run, args=[harness.run_headless(request)], daemon=True).start()",
        "async def start(): return await harness.start(request), harness.events()\nkept = asyncio.run(start())",
    ],
)
def test_the_interpreter_exits_with_a_run_in_flight(world, start):
    request = world.stand_in(SLEEPER)
    python = world.python(
        f"import asyncio, threading, terret\nrequest = {request}\nharness = terret.CodingCliHarness()\n{start}\ninput()"
    )
    await_child(world)
    assert (python.communicate("\n"), python.returncode) == (("", ""), 0)
    assert_cancelled(world)


def test_ctrl_c_reaches_the_command(world):
    world.stand_in(SLEEPER)
    command = world.spawn(world.command, "run", "child", "Go.")
    await_child(world)
    command.send_signal(signal.SIGINT)
    assert command.wait() == 130
    assert_cancelled(world)


def test_ctrl_c_ends_a_command_that_has_no_handler(world):
    world.stand_in("echo started; " + SLEEPER)
    owner = world.spawn(world.command, "run", "child", "Go.")
    await_child(world)
    run = world.listing("runs")[0]["run_id"]
    follower = world.spawn(world.command, "logs", run, "--follow", "--output", "events")
    assert "run_started" in follower.stdout.readline()
    follower.send_signal(signal.SIGINT)
    assert follower.wait() == -signal.SIGINT
    owner.terminate()
    assert owner.wait() == 130


def test_other_threads_work_while_a_run_blocks(world):
    request = world.stand_in("echo $$ > ../pid; until [ -e ../go ]; do sleep 0.05; done; echo released")
    releaser = threading.Thread(target=lambda: (await_child(world), world.file("go", "")))
    releaser.start()
    assert terret.run(**request, budget={"wall_clock": 100})["final_text"].strip() == "released"
    releaser.join()


def test_a_forked_child_is_told_why_it_cannot_run(world):
    request = world.stand_in("cat")
    program = f"import os, terret\nterret.run(**{request})\nos.wait() if os.fork() else terret.run(**{request})"
    assert "use the `spawn` start method" in world.python(program).communicate()[1]
