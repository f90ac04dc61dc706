"""The real CLIs, with and without Terret, against one scripted model that answers at once."""

import json
import statistics
import subprocess
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lab import ROOT, TERRET, Lab, new_lab, report, require

ROUNDS = 21
# A person or a program reads a reply before it follows up.
PAUSE = 0.2
CLAUDE = ["claude", "--print", "--output-format=stream-json", "--verbose", "--include-partial-messages"]


@contextmanager
def scripted(vendor: str, steps: str) -> Iterator[Lab]:
    """A lab whose home points the vendor at the scripted model, as its definition describes."""
    settings = tomllib.loads((ROOT / f"crates/terret-vendors/builtin/{vendor}.toml").read_text())["rehearsal"]
    with (
        new_lab() as lab,
        lab.started(str(ROOT / "target/release/examples/serve"), str(lab.write("s", steps))) as model,
    ):
        url = await_line(model, b"http").decode().strip()

        def fill(text: str) -> str:
            return text.replace("{url}", url).replace("{model}", settings.get("model", ""))

        lab.env |= {name: fill(value) for name, value in settings["env"].items()}
        for name, text in settings.get("files", {}).items():
            lab.write(name, fill(text))
        yield lab


def await_line(process: "subprocess.Popen[bytes]", word: bytes) -> bytes:
    line = next((line for line in process.stdout or [] if word in line), b"")
    require(line != b"", f"no line held {word!r}")
    return line


def tell(process: "subprocess.Popen[bytes]", **message: Any) -> None:
    assert process.stdin
    process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()


def direct_first_texts(lab: Lab, vendor: str) -> tuple[float, float]:
    """Of a fresh run, and of a follow-up in it."""
    is_claude, began = vendor == "claude", time.perf_counter()
    with lab.started(*([*CLAUDE, "--input-format=stream-json"] if is_claude else ["codex", "app-server"])) as cli:
        if not is_claude:
            tell(cli, id=1, method="initialize", params={"clientInfo": {"name": "bench", "version": "1"}})
            tell(cli, method="initialized")
            tell(cli, id=2, method="thread/start", params={})
            thread = json.loads(await_line(cli, b'{"id":2'))["result"]["thread"]["id"]

        def first_text(began: float) -> float:
            if is_claude:
                tell(cli, type="user", message={"role": "user", "content": "Go."})
            else:
                turn = {"threadId": thread, "input": [{"type": "text", "text": "Go."}]}
                tell(cli, id=str(began), method="turn/start", params=turn)
            await_line(cli, b"text_delta" if is_claude else b"agentMessage/delta")
            took = time.perf_counter() - began
            await_line(cli, b'"type":"result"' if is_claude else b"turn/completed")
            time.sleep(PAUSE)
            return took

        return first_text(began), first_text(time.perf_counter())


def follow_up_first_texts(lab: Lab, vendor: str) -> Iterator[float]:
    with lab.started(TERRET, "run", vendor, "Go.", "--conversation", "--output", "events") as conversation:
        run = json.loads(await_line(conversation, b"turn_finished"))["run_id"]
        for _ in range(ROUNDS):
            time.sleep(PAUSE)
            began = time.perf_counter()
            with lab.started(TERRET, "send", run, "More."):
                await_line(conversation, b"assistant_text_delta")
                yield time.perf_counter() - began
                await_line(conversation, b"turn_finished")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms"


def main() -> None:
    one_run = "[[step]]\nrun = 'ls'\n[[step]]\nsay = 'Done.'\n"
    with scripted("claude", one_run * 2 * ROUNDS) as lab:

        def wall(*argv: str) -> float:
            cost, printed = lab.measure(*argv, stdin=b"Go.")
            require(b"Done." in printed, "the run did not reach its end")
            return cost.wall

        # In turn, so that both meet the same state of the machine.
        pairs = [(wall(TERRET, "run", "claude", "--output", "events"), wall(*CLAUDE)) for _ in range(ROUNDS)]
        ours, direct = (statistics.median(times) for times in zip(*pairs, strict=True))
        work = "A real Claude Code run with one tool call"
        report(work, milliseconds(ours), f"run directly: {milliseconds(direct)}", f"{ours / direct:.2f}x wall time")
    for vendor, title in [("claude", "Claude Code"), ("codex", "Codex")]:
        with scripted(vendor, "[[step]]\nsay = 'Done.'\nrepeat = true") as lab:
            pairs = [direct_first_texts(lab, vendor) for _ in range(ROUNDS)]
            fresh, own = (statistics.median(times) for times in zip(*pairs, strict=True))
            ours = statistics.median(follow_up_first_texts(lab, vendor))
            work = f"First text of a follow-up by `terret send`, {title}"
            directly = f"directly: a fresh run {milliseconds(fresh)}, its follow-up {milliseconds(own)}"
            report(work, milliseconds(ours), directly, f"{fresh / ours:.1f}x sooner than fresh")
