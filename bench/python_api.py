"""A Python program reads the stream of deltas through Terret's wheel, and through the vendor's own SDK."""

import statistics
import subprocess
import sys

from lab import PEERS, ROOT, Cost, Lab, median_costs, new_lab, report, require
from streams import compare, deltas, replay, sdk, text_length

VENV = ROOT / "target/python/bench"
PYTHON = str(VENV / "bin/python")
DELTAS = 200_000

READER = """
import asyncio
from terret import CodingCliHarness

async def main():
    characters = 0
    async with CodingCliHarness.local_default().start(vendor="claude", prompt="Go.", workdir=".") as run:
        async for event in run:
            if event["kind"] == "assistant_text_delta":
                characters += len(event["text"])
        print(characters, (await run.result())["finish_reason"])

asyncio.run(main())
"""
IMPORTER = "import time; began = time.perf_counter(); import {}; print(time.perf_counter() - began)"


def install(profile: str) -> None:
    wheel = subprocess.run([ROOT / "scripts/build-wheel", profile], check=True, stdout=subprocess.PIPE, text=True)
    subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-index"]
    subprocess.run([*pip, wheel.stdout.strip()], check=True)


def read_stream(lab: Lab) -> Cost:
    cost, printed = lab.measure(PYTHON, "-c", READER)
    require(printed.decode().strip() == f"{text_length(DELTAS)} completed", "Python missed part of the stream")
    return cost


def import_milliseconds(lab: Lab, python: str, module: str, rounds: int) -> float:
    return 1000 * statistics.median(float(lab.measure(python, "-c", IMPORTER.format(module))[1]) for _ in range(rounds))


def main(profile: str = "release") -> None:
    install(profile)
    with new_lab() as lab:
        program = replay(lab, deltas(DELTAS))
        expected = f"{text_length(DELTAS)} 0"
        ours, theirs = median_costs(5, lambda: read_stream(lab), lambda: sdk(lab, program, expected))
        compare("200,000 text deltas, stored and read in Python with `async for`", ours, theirs)
        own = import_milliseconds(lab, PYTHON, "terret", 15)
        peer = import_milliseconds(lab, str(PEERS / "bin/python"), "claude_agent_sdk", 3)
        report("`import terret`", f"{own:.0f} ms", f"claude-agent-sdk: {peer:.0f} ms", f"{own / peer:.2f}x time")
