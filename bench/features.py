"""Each feature through the command, HTTP and Python, on a small and a large input."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import python_api
import streams
from interfaces import Command, Http, Interface, Json, Python, T
from lab import Lab, heading, new_lab, report, require
from server import serving

ROUNDS = 3
CONFIG = """
[vendors.sh]
argv = ['sh']
stdin = '{prompt}'
interactive = { argv = ['sh', '-c', 'cat "$HOME/screen"; exec sleep 600'] }
[vendors.cat]
argv = ['cat']
stdin = '{prompt}'
"""


class Trial:
    """One feature's steps through one interface, on an input of one size."""

    def __init__(self, lab: Lab, way: Interface, size: int) -> None:
        self.lab, self.way, self.size = lab, way, size
        self.times: dict[str, list[float]] = {}

    def time(self, step: str, work: Callable[[], T]) -> T:
        began = time.perf_counter()
        outcome = work()
        self.times.setdefault(step, []).append((time.perf_counter() - began) * 1000)
        return outcome

    def run(self, step: str, **fields: Any) -> Json:
        result = self.time(step, lambda: self.way.run({"workdir": str(self.lab.work), **fields}))
        require(result["finish_reason"] == "completed", f"{step}: {result['error']}")
        return result


def prompts(trial: Trial) -> None:
    prompt = "Mend “this”.\n" * trial.size + "End."
    result = trial.run("A prompt of 20 B; 1 MB, echoed", vendor="cat", prompt=prompt)
    require(result["final_text"] == prompt, "the text changed")


def tool_calls(trial: Trial) -> None:
    result = trial.run("A result with 1; 5,000 tool calls of 4 KB", vendor="claude", prompt="Go.")
    require(len(result["tool_calls"]) == trial.size, "calls are missing")


def answers(trial: Trial) -> None:
    item = {"type": "object", "properties": {"file": {"type": "string", "pattern": "^src/"}}, "required": ["file"]}
    prompt = json.dumps([{"file": f"src/{number}.rs"} for number in range(trial.size)])
    script = f"cat '{trial.lab.write('answer', prompt)}'; exit"
    result = trial.run("A schema's check of 1; 50,000 objects", vendor="sh", prompt=script, schema={"items": item})
    require(len(result["structured_output"]) == trial.size, "objects are missing")


def worktrees(trial: Trial) -> None:
    script = "sed -i 1s/^/+/ $(git ls-files | awk 'NR % 10 == 1'); echo Done."
    step = "A worktree of 10; 20,000 files, a tenth of them changed"
    run = trial.run(step, vendor="sh", prompt=script, worktree=True)["run_id"]
    patch = trial.time("Its diff", lambda: trial.way.diff(run))
    require(patch.count(b"diff --git") == trial.size // 10, "files are missing from the patch")
    trial.time("Applying that", lambda: trial.way.apply(run))


def batches(trial: Trial) -> None:
    tasks = [{"vendor": "cat", "prompt": f"Task {n}.", "workdir": str(trial.lab.work)} for n in range(trial.size)]
    results = trial.time("A batch of 2; 1,000 tasks, with their results", lambda: trial.way.batch(tasks))
    require([result["finish_reason"] for result in results] == ["completed"] * trial.size, "not every task completed")


def sessions(trial: Trial) -> None:
    def start() -> str:
        session = trial.way.start_session({"vendor": "sh", "workdir": str(trial.lab.work)})
        while "The end." not in trial.way.screen(session):
            time.sleep(0.005)
        return session

    trial.lab.write("screen", "\x1b[1mA line\x1b[0m of what an agent shows its user.\n" * trial.size + "The end.\n")
    session = trial.time("A session, until it has shown 1; 200,000 lines", start)
    trial.time("Stopping it, and keeping its recording", lambda: trial.way.stop_session(session))


FEATURES = [
    (prompts, (1, 60_000)),
    (tool_calls, (1, 5000)),
    (answers, (1, 50_000)),
    (worktrees, (10, 20_000)),
    (batches, (2, 1000)),
    (sessions, (1, 200_000)),
]


def medians(feature: Callable[[Trial], None], size: int) -> list[dict[str, float]]:
    """Of each step, for each interface."""
    with new_lab() as lab:
        streams.replay(lab, streams.tool_calls(size if feature is tool_calls else 0))
        lab.write("config.toml", (lab.root / "config.toml").read_text() + CONFIG)
        if feature is worktrees:
            lab.commit_files(size)
        with serving(lab) as server:
            trials = [Trial(lab, way, size) for way in (Command(lab), Http(server), Python(lab))]
            for trial in trials * ROUNDS:
                # An idle connection is closed.
                server.connection.close()
                feature(trial)
    return [{step: statistics.median(times) for step, times in trial.times.items()} for trial in trials]


def main() -> None:
    python_api.install("release")
    subprocess.run([python_api.PYTHON, __file__], check=True)


if __name__ == "__main__":
    heading("Work, small; large", "Command", "HTTP", "Python")
    for each, sizes in FEATURES:
        small, large = (medians(each, size) for size in sizes)
        for name in small[0]:
            report(name, *(f"{one[name]:.0f}; {other[name]:,.0f} ms" for one, other in zip(small, large, strict=True)))
