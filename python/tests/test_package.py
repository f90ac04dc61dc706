"""The wheel's contents, and the manual's examples."""

import ast
import importlib.resources
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import terret
from terret import protocol

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLES = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.DOTALL)


def test_the_generated_types_are_fresh(terret_command):
    check = [sys.executable, CHECKOUT / "scripts/generate-python-types", "--check", "--terret", terret_command]
    done = subprocess.run(check, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


async def test_the_types_describe_a_real_run(world, harness):
    def assert_fits(value, shape):
        assert shape.__required_keys__ <= value.keys() <= shape.__annotations__.keys()

    shapes = {typing.get_args(shape.__annotations__["kind"])[0]: shape for shape in typing.get_args(protocol.Event)}
    async with harness.start(world.rehearsed("claude", "run = 'ls'", "say = 'Done.'")) as run:
        async for event in run:
            assert_fits(event, shapes[event["kind"]])
        assert_fits(await run.result(), protocol.RunResult)
    assert importlib.resources.files(terret).joinpath("py.typed").is_file()


def test_a_blocking_run_imports_nothing_heavy(world):
    request = world.stand_in("cat")
    heavy = {"asyncio", "logging", "pydantic", "terret.protocol"}
    python = world.python(f"import sys, terret; terret.run(**{request}); print({heavy} & sys.modules.keys())")
    assert python.communicate() == ("set()\n", "")


def test_the_command_has_the_version_and_exit_statuses(world):
    assert world.spawn(world.command, "--version").communicate()[0] == f"terret {terret.__version__}\n"
    assert world.spawn(sys.executable, "-m", "terret", "no-such-command").wait() == 2


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: str(EXAMPLES.index(example)))
async def test_an_example_of_the_manual(world, harness, capsys, example):
    is_review = "schema=" in example
    write = ["write = { path = 'NOTES.md', content = 'Notes' }", "say = 'Done.'"]
    script = world.script(*(["answer = { approved = true, summary = 'Done.' }"] if is_review else write))
    tree = ast.parse(example)
    starts = {"run", "run_headless", "start", "conversation", "start_interactive", "compare"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in starts:
            node.keywords.append(ast.keyword("rehearse", ast.Constant(str(script))))
    code = compile(ast.fix_missing_locations(tree), "python.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    running = eval(code, {"terret": terret, "harness": harness, "__name__": "example"})
    if inspect.isawaitable(running):
        await running
    assert "Done." in capsys.readouterr().out
    assert is_review or (world.work / "NOTES.md").exists()
