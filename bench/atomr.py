"""Terret's server beside atomr's, each read over server-sent events."""

import json
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from lab import PEERS, Lab, await_port, in_own_network, new_lab, report, require
from server import Server, serving
from streams import deltas, envelope, replay, result, text_length

DELTAS, LINES = 200_000, 5000
Starter = Callable[[Lab], AbstractContextManager[Server]]
Read = tuple[int, bytes]

TICKER = """#!{python} -IS
import os, time
due = time.monotonic() + 0.05
for _ in range({lines}):
    due += 0.001
    time.sleep(max(due - time.monotonic(), 0))
    os.write(1, {delta!r} % time.monotonic_ns())
os.write(1, {ending!r})
"""


@contextmanager
def atomr(lab: Lab) -> Iterator[Server]:
    with lab.started("env", "RUST_LOG=off", str(PEERS / "bin/atomr-agents-coding-cli-harness-web")) as process:
        await_port(7300)
        server = Server(process.pid, "http://127.0.0.1:7300/#token=none")
        with closing(server.connection):
            yield server


def stand_in(lab: Lab, script: str) -> None:
    """atomr runs whatever `claude` is on PATH, and passes the prompt as an argument."""
    program = lab.write("bin/claude", script)
    lab.env["PATH"] = f"{program.parent}:/usr/bin:/bin"
    lab.write("config.toml", "")


@contextmanager
def subscribed(server: Server) -> Iterator[socket.socket]:
    """HTTP/1.0 has no chunks to undo, so the reader keeps up with anything."""
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as stream:
        head = f"Host: {server.address}\r\nAuthorization: Bearer {server.token}\r\n"
        stream.sendall(f"GET /api/cli/runs/events HTTP/1.0\r\n{head}\r\n".encode())
        require(b" 200 " in stream.recv(4096), "the stream was refused")
        yield stream


def run(lab: Lab, server: Server, stream: socket.socket, endings: int) -> list[Read]:
    """Each read of one run's events, with its time. They are decoded afterwards."""
    server.call("/api/cli/runs", {"vendor": "claude", "workdir": str(lab.work), "prompt": "Go."})
    reads: list[Read] = []
    mark, tail, deadline = b'"kind":"run_finished"', b"", time.monotonic() + 30
    while endings > 0 or not tail.endswith(b"\n\n"):
        data = stream.recv(1 << 18)
        reads.append((time.monotonic_ns(), data))
        require(data != b"" and time.monotonic() < deadline, "the end of the run never came")
        endings -= (tail + data).count(mark)
        tail = (tail + data)[1 - len(mark) :]
    return reads


def events(reads: list[Read]) -> Iterator[tuple[int, dict[str, Any]]]:
    rest = b""
    for at, data in reads:
        *lines, rest = (rest + data).split(b"\n")
        yield from ((at, json.loads(line[6:])) for line in lines if line.startswith(b"data: "))


def texts(reads: list[Read]) -> Iterator[tuple[int, str]]:
    return ((at, event["text"]) for at, event in events(reads) if event["kind"] == "assistant_text_delta")


# atomr reports the end of a run twice, the second time once the CLI has exited.
SERVERS: list[tuple[Starter, int]] = [(serving, 1), (atomr, 2)]


def flood(lab: Lab) -> None:
    def once(start: Starter, endings: int) -> tuple[float, float, float]:
        with start(lab) as server, subscribed(server) as stream:
            before = server.cpu_seconds()
            reads = run(lab, server, stream, endings)
            cpu, peak = server.cpu_seconds() - before, server.mebibytes("VmHWM")
        lost = 1 - sum(len(text) for _, text in texts(reads)) / text_length(DELTAS)
        require(lost == 0 or start is atomr, "Terret missed text")
        return cpu, peak, lost

    replay(lab, deltas(DELTAS))
    stand_in(lab, '#!/bin/sh\nexec cat "$STREAM"')
    rounds = [[once(*server) for server in SERVERS] for _ in range(7)]
    ours, theirs = ([statistics.median(each[side][part] for each in rounds) for part in range(3)] for side in range(2))
    shown = "{:.2f} CPU s, {:.1f} MiB, {:.1%} lost".format
    work = "50 MB, 200,000 text deltas, to an SSE reader"
    report(work, shown(*ours), f"atomr: {shown(*theirs)}", f"{ours[0] / theirs[0]:.2f}x CPU")


def latency(lab: Lab) -> None:
    def once(start: Starter, endings: int) -> list[float]:
        with start(lab) as server, subscribed(server) as stream:
            reads = run(lab, server, stream, endings)
        delays = [(at - int(sent)) / 1e6 for at, text in texts(reads) for sent in text.split()]
        require(len(delays) == LINES, "lines were lost")
        return statistics.quantiles(delays, n=100)

    event = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "%d "}}
    delta, ending = (f"{json.dumps(line)}\n".encode() for line in (envelope("stream_event", event=event), result("x")))
    stand_in(lab, TICKER.format(python=sys.executable, lines=LINES, delta=delta, ending=ending))
    rounds = [[once(*server) for server in SERVERS] for _ in range(3)]
    ours, theirs = ([statistics.median(each[side][at] for each in rounds) for at in (49, 98)] for side in range(2))
    shown = "{:.2f} ms, {:.2f} ms".format
    work = "One line a millisecond, from its write to an SSE reader: median, 99th percentile"
    report(work, shown(*ours), f"atomr: {shown(*theirs)}", f"{ours[1] / theirs[1]:.1f}x at the 99th")


def trivial_run(lab: Lab) -> None:
    def median_ms(start: Starter, endings: int) -> float:
        times = []
        with start(lab) as server, subscribed(server) as stream:
            for _ in range(301):
                began = time.monotonic_ns()
                at, last = list(events(run(lab, server, stream, endings)))[-1]
                require(last["result_text"] == "done", f"the run failed: {last}")
                times.append((at - began) / 1e6)
        return statistics.median(times)

    stand_in(lab, f"#!/bin/sh\necho '{json.dumps(result('done'))}'")
    alone = statistics.median(lab.wall_ms(str(lab.root / "bin/claude")) for _ in range(301))
    ours, theirs = (median_ms(*server) - alone for server in SERVERS)
    work = f"A trivial run over HTTP, to its last event; the command alone takes {alone:.1f} ms"
    report(work, f"adds {ours:.1f} ms", f"atomr: adds {theirs:.1f} ms", f"{ours / theirs:.1f}x")


def main() -> None:
    # Its server takes a fixed port, and wants no token.
    in_own_network(__file__)


if __name__ == "__main__":
    for benchmark in (flood, latency, trivial_run):
        with new_lab() as each_lab:
            benchmark(each_lab)
