"""Each dialect and framing, on a short and a long stream of text, and on tool calls."""

import json
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import streams
from lab import TERRET, Cost, Lab, heading, median_cost, new_lab, report, require

Line = dict[str, Any]
SHORT, LONG, CALLS = 20, 200_000, 5000
ID = "0198c1de-7f3a-7b52-9c41-5d2e8f6a0b17"
PIECES = ["Let ", "me ", "look ", "at ", "`src/größe.rs`", ":\n\n", '"first" ', "— then. "]
OUTPUT = "".join(f'test cases::number_{n} ... ok\t"{n * 37}"\n' for n in range(120))[:4096]
COMMAND = {"command": "cargo test --workspace"}
RULES = """rules = [
  { when = { "/type" = "text" }, emit = "text", with = { text = "/text" } },
  { when = { "/type" = "call" }, emit = "tool_started", with = { id = "/id", name = "/name", input = "/input" } },
  { when = { "/type" = "done" }, emit = "tool_finished", with = { id = "/id", output = "/output" } },
]"""


def compact(line: Line) -> bytes:
    return json.dumps(line, separators=(",", ":"), ensure_ascii=False).encode()


@dataclass(frozen=True)
class Dialect:
    settings: str
    text: Callable[[str], Line]
    call: Callable[[int], list[Line]] | None = None
    # A two-way dialect's requests are answered unread, since their order is fixed.
    opening: Iterable[Line] = ()
    ending: Iterable[Line] = ()
    frame: Callable[[Line], bytes] = lambda line: compact(line) + b"\n"


def claude_text(text: str) -> Line:
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    return streams.envelope("stream_event", event=delta)


def claude_call(number: int) -> list[Line]:
    call = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash", "input": COMMAND}
    block = {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": OUTPUT}
    details = {"stdout": OUTPUT, "stderr": "", "interrupted": False}
    answer = streams.envelope("user", message={"role": "user", "content": [block]}, tool_use_result=details)
    return [streams.assistant(number, call), answer]


def codex(method: str, **params: Any) -> Line:
    return {"method": method, "params": {"threadId": ID, "turnId": ID, **params}, "emittedAtMs": 1798900000000}


def codex_call(number: int) -> list[Line]:
    item = {"type": "commandExecution", "id": f"call_{number}", "cwd": "/work", **COMMAND}
    done = item | {"status": "completed", "aggregatedOutput": OUTPUT, "exitCode": 0}
    return [codex("item/started", item=item | {"status": "inProgress"}), codex("item/completed", item=done)]


def acp(kind: str, /, **fields: Any) -> Line:
    params = {"sessionId": ID, "update": {"sessionUpdate": kind, **fields}}
    return {"jsonrpc": "2.0", "method": "session/update", "params": params}


def acp_call(number: int) -> list[Line]:
    content = [{"type": "content", "content": {"type": "text", "text": OUTPUT}}]
    return [
        acp("tool_call", toolCallId=f"call_{number}", status="in_progress", kind="execute", rawInput=COMMAND),
        acp("tool_call_update", toolCallId=f"call_{number}", status="completed", content=content),
    ]


def copilot(kind: str, **data: Any) -> Line:
    return {
        "type": kind,
        "data": data,
        "ephemeral": True,
        "id": ID,
        "timestamp": "2027-01-01T00:00:00Z",
        "parentId": ID,
    }


def copilot_call(number: int) -> list[Line]:
    return [
        copilot("tool.execution_start", toolCallId=f"call_{number}", toolName="bash", arguments=COMMAND),
        copilot("tool.execution_complete", toolCallId=f"call_{number}", success=True, result={"content": OUTPUT}),
    ]


def step(index: int, state: str, kind: str, **fields: Any) -> Line:
    update = {"conversation_id": ID, "step_index": index, "state": state, "step_type": kind, **fields}
    return {"event": "step_update", "step_update": update}


def antigravity_call(number: int) -> list[Line]:
    info = {"name": "run_command", "parameters": COMMAND}
    return [
        step(number, "ACTIVE", "tool", tool_info=info),
        step(number, "DONE", "tool", tool_info=info | {"output": OUTPUT}),
    ]


def mapped(mode: str, frame: Callable[[Line], bytes]) -> Dialect:
    def call(number: int) -> list[Line]:
        return [
            {"type": "call", "id": number, "name": "shell", "input": COMMAND},
            {"type": "done", "id": number, "output": OUTPUT},
        ]

    settings = f"dialect = 'mapped'\nstdin = '{{prompt}}'\nstream_mode = '{mode}'\n{RULES}"
    return Dialect(settings, lambda text: {"type": "text", "text": text}, call, frame=frame)


DIALECTS = {
    "`claude`": Dialect("dialect = 'claude'", claude_text, claude_call, ending=[streams.result("done")]),
    "`codex`": Dialect(
        "dialect = 'codex'",
        lambda text: codex("item/agentMessage/delta", itemId="msg_1", delta=text),
        codex_call,
        [{"id": "thread/start", "result": {"thread": {"id": ID}}}, codex("turn/started", turn={"id": ID})],
        [codex("turn/completed", turn={"id": ID, "status": "completed"})],
    ),
    "`acp`": Dialect(
        "dialect = 'acp'",
        lambda text: acp("agent_message_chunk", content={"type": "text", "text": text}),
        acp_call,
        [{"id": 1, "result": {"protocolVersion": 1}}, {"id": 2, "result": {"sessionId": ID}}],
        [{"id": 3, "result": {"stopReason": "end_turn"}}],
    ),
    "`copilot`": Dialect(
        "dialect = 'copilot'\nstdin = '{prompt}'",
        lambda text: copilot("assistant.message_delta", messageId=ID, deltaContent=text),
        copilot_call,
        ending=[{"type": "result", "sessionId": ID, "exitCode": 0}],
    ),
    "`antigravity`": Dialect(
        "dialect = 'antigravity'",
        lambda text: step(1, "ACTIVE", "agent_response", text_delta=text),
        antigravity_call,
        ending=[{"event": "result", "result": {"status": "SUCCESS"}}],
    ),
    "`mapped`, lines": mapped("ndjson_lines", lambda line: compact(line) + b"\n"),
    "`mapped`, server-sent events": mapped("sse_events", lambda line: b"event: e\ndata: %s\n\n" % compact(line)),
    "`mapped`, length-prefixed": mapped(
        "length_prefixed", lambda line: struct.pack(">I", len(compact(line))) + compact(line)
    ),
    "`plain`": Dialect("stdin = '{prompt}'", lambda text: {"text": text}, frame=lambda line: line["text"].encode()),
}


def replay(lab: Lab, dialect: Dialect, lines: Iterable[Line]) -> None:
    """Makes the vendor `child` print them."""
    stream = lab.root / "stream"
    stream.write_bytes(b"".join(map(dialect.frame, [*dialect.opening, *lines, *dialect.ending])))
    lab.write("config.toml", f"[vendors.child]\nargv = ['cat', '{stream}']\n{dialect.settings}")


def cost_of(lab: Lab, dialect: Dialect, lines: Iterable[Line], is_whole: Callable[[list[Line]], bool]) -> Cost:
    def once() -> Cost:
        cost, printed = lab.measure(TERRET, "run", "child", "Go.", "--output", "events")
        require(is_whole([json.loads(line) for line in printed.splitlines()]), "events are missing")
        return cost

    replay(lab, dialect, lines)
    return median_cost(3, once)


def text_cost(lab: Lab, dialect: Dialect, count: int) -> Cost:
    pieces = [PIECES[index % len(PIECES)] for index in range(count)]

    def is_whole(events: list[Line]) -> bool:
        return "".join(event["text"] for event in events if event["kind"] == "assistant_text_delta") == "".join(pieces)

    return cost_of(lab, dialect, map(dialect.text, pieces), is_whole)


def calls_cost(lab: Lab, dialect: Dialect, call: Callable[[int], list[Line]]) -> Cost:
    def is_whole(events: list[Line]) -> bool:
        return [event["output"] for event in events if event["kind"] == "tool_call_finished"] == [OUTPUT] * CALLS

    return cost_of(lab, dialect, (line for number in range(CALLS) for line in call(number)), is_whole)


def cells(lab: Lab, dialect: Dialect) -> Iterator[str]:
    def shown(cost: Cost) -> str:
        return f"{(lab.root / 'stream').stat().st_size / 1e6:.0f} MB: {cost.cpu:.2f} CPU s, {cost.mebibytes:.1f} MiB"

    yield f"{text_cost(lab, dialect, SHORT).wall * 1000:.0f} ms"
    yield shown(text_cost(lab, dialect, LONG))
    yield shown(calls_cost(lab, dialect, dialect.call)) if dialect.call else ""


def main() -> None:
    heading("Dialect", f"{SHORT} deltas", f"{LONG:,} deltas", f"{CALLS:,} tool calls with 4 KB results")
    for name, dialect in DIALECTS.items():
        with new_lab() as lab:
            report(name, *cells(lab, dialect))
