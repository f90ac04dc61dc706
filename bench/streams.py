"""A stand-in CLI replays the same bytes to Terret and to the vendor's own SDK."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lab import PEERS, ROOT, TERRET, Cost, Lab, median_costs, new_lab, report, require

Line = dict[str, Any]
SESSION = str(uuid.uuid4())
WORDS = ["the ", "quick ", "brown ", "fox, ", 'says "hi"\n', "naïve ", "jumps ", "over. "]
DELTAS_IN_MESSAGE = 1000
ROUNDS = 7
SDKS = {
    "Node SDK": ["node", str(ROOT / "bench/peer_sdk.mjs")],
    "Python SDK": [str(PEERS / "bin/python"), str(ROOT / "bench/peer_sdk.py")],
}

# The SDK asks for the version, and then wants an answer to its handshake.
STAND_IN = """#!/bin/sh
[ "$1" = -v ] && exec echo 2.1.358
while read -r line; do
  case $line in
    *control_request*)
      id=$(printf %s "$line" | sed 's/.*"request_id": *"\\([^"]*\\)".*/\\1/')
      echo '{"type":"control_response","response":{"subtype":"success","request_id":"'$id'","response":{}}}' ;;
    *) exec cat "$STREAM" ;;
  esac
done
"""


def envelope(kind: str, **fields: Any) -> Line:
    return {"type": kind, **fields, "session_id": SESSION, "parent_tool_use_id": None, "uuid": str(uuid.uuid4())}


def assistant(number: int, block: Line) -> Line:
    return envelope("assistant", message={"id": f"msg_{number}", "role": "assistant", "model": "m", "content": [block]})


def result(text: str) -> Line:
    timing = {"duration_ms": 1, "duration_api_ms": 1, "num_turns": 1}
    return envelope("result", subtype="success", is_error=False, result=text, **timing)


def deltas(count: int) -> Iterator[Line]:
    pieces = [WORDS[index % len(WORDS)] for index in range(DELTAS_IN_MESSAGE)]
    for number in range(count // DELTAS_IN_MESSAGE):
        yield envelope("stream_event", event={"type": "message_start", "message": {"id": f"msg_{number}"}})
        for piece in pieces:
            delta = {"type": "text_delta", "text": piece}
            yield envelope("stream_event", event={"type": "content_block_delta", "index": 0, "delta": delta})
        yield assistant(number, {"type": "text", "text": "".join(pieces)})
    yield result("".join(pieces))


def tool_calls(count: int) -> Iterator[Line]:
    output = "".join(f"src/module_{index}.rs:{index}: let value = compute(input, {index});\n" for index in range(80))[
        :4096
    ]
    for number in range(count):
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash", "input": {"command": f"grep {number}"}}
        yield assistant(number, call)
        block = {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": output}
        yield envelope("user", message={"role": "user", "content": [block]})
    yield result("done")


def replay(lab: Lab, lines: Iterator[Line]) -> Path:
    """Makes `claude` a stand-in that prints these lines, and returns its path."""
    stream, program = lab.root / "stream.ndjson", lab.write("stand-in", STAND_IN)
    with stream.open("w") as file:
        file.writelines(json.dumps(line, separators=(",", ":"), ensure_ascii=False) + "\n" for line in lines)
    lab.env["STREAM"] = str(stream)
    lab.write("config.toml", f"[vendors.claude]\nprogram = '{program}'")
    return program


def text_length(count: int) -> int:
    return count // len(WORDS) * len("".join(WORDS))


def sdk(lab: Lab, program: Path, expected: str, peer: str = "Python SDK") -> Cost:
    cost, printed = lab.measure(*SDKS[peer], str(program))
    require(printed.decode().strip() == expected, "the SDK missed part of the stream")
    return cost


def terret_deltas(lab: Lab, count: int) -> Cost:
    cost, printed = lab.measure(TERRET, "run", "claude", "Go.", "--output", "events")
    events = (json.loads(line) for line in printed.splitlines())
    length = sum(len(event["text"]) for event in events if event["kind"] == "assistant_text_delta")
    require(length == text_length(count), "Terret missed text")
    return cost


def terret_tools(lab: Lab, count: int) -> Cost:
    cost, _ = lab.measure(TERRET, "run", "claude", "Go.")
    run = json.loads(lab.measure(TERRET, "runs", "--output", "json")[1])[0]["run_id"]
    stored = lab.measure(TERRET, "logs", run, "--output", "events")[1]
    require(stored.count(b'{"kind":"tool_call_finished"') == count, "Terret missed tool calls")
    return cost


def compare(work: str, ours: Cost, theirs: Cost, peer: str = "Python SDK") -> None:
    def shown(cost: Cost) -> str:
        return f"{cost.cpu:.2f} CPU s, {cost.mebibytes:.1f} MiB"

    ratio = f"{ours.cpu / theirs.cpu:.2f}x CPU, {ours.mebibytes / theirs.mebibytes:.2f}x memory"
    report(work, shown(ours), f"{peer}: {shown(theirs)}", ratio)


def compare_with_sdks(
    work: str, lines: Callable[[int], Iterator[Line]], count: int, terret: Callable[[Lab, int], Cost], expected: str
) -> None:
    def in_new_store(lab: Lab, count: int) -> Cost:
        shutil.rmtree(lab.env["TERRET_HOME"], ignore_errors=True)
        os.sync()
        return terret(lab, count)

    with new_lab() as lab, new_lab() as long_lab:
        program = replay(lab, lines(count))
        replay(long_lab, lines(10 * count))
        sides = [partial(in_new_store, long_lab, 10 * count), partial(in_new_store, lab, count)]
        long, ours, *peers = median_costs(
            ROUNDS, *sides, *(partial(sdk, lab, program, expected, peer) for peer in SDKS)
        )
    for peer, theirs in zip(SDKS, peers, strict=True):
        compare(work, ours, theirs, peer)
        work = "The same"
    shown = "{0.wall:.2f} s, {0.cpu:.2f} CPU s, {0.mebibytes:.1f} MiB".format
    ratios = f"{long.wall / ours.wall:.1f}x time, {long.cpu / ours.cpu:.1f}x CPU"
    memory = f"{long.mebibytes / ours.mebibytes:.2f}x memory"
    report("Ten times that stream", shown(long), f"the shorter one: {shown(ours)}", f"{ratios}, {memory}")


def main() -> None:
    work = "50 MB, 200,000 text deltas, stored and printed as events"
    compare_with_sdks(work, deltas, 200_000, terret_deltas, f"{text_length(200_000)} 0")
    compare_with_sdks("50 MB, 10,500 tool calls with 4 KB results, stored", tool_calls, 10_500, terret_tools, "0 10500")
