"""A session's terminal over Terret's WebSocket, and over ttyd's attached to the same tmux."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from lab import PEERS, Lab, await_port, in_own_network, new_lab, report
from server import Server, serving

KEYS, FLOOD_LINES, ROUNDS = 200, 400_000, 7
COLUMNS, ROWS = 120, 32
PROGRAM = 'while read -r line; do case $line in flood*) cat "$HOME/flood" ;; esac; echo "$line" | tr a-z A-Z; done'


@dataclass
class Terminal:
    socket: Any
    # ttyd begins each frame with its kind.
    prefix: bytes

    def seconds_until(self, keys: bytes, shown: bytes) -> float:
        began, tail = time.perf_counter(), b""
        self.socket.send_binary(self.prefix + keys)
        while shown not in tail:
            tail = tail[-len(shown) :] + self.socket.recv_data()[1].removeprefix(self.prefix)
        return time.perf_counter() - began

    def enter(self, word: str) -> float:
        line = f"{word}-{time.monotonic_ns()}".encode()
        return self.seconds_until(b"\x15" + line + b"\r", line.upper())


def connect(address: str, **options: Any) -> Any:
    import websocket

    return closing(websocket.create_connection(f"ws://{address}", timeout=60, suppress_origin=True, **options))


@contextmanager
def through_terret(server: Server, session: str) -> Iterator[Terminal]:
    address = f"{server.address}/api/cli/sessions/{session}/io?cols={COLUMNS}&rows={ROWS}"
    with connect(address, header={"Authorization": f"Bearer {server.token}"}) as socket:
        yield Terminal(socket, b"")


@contextmanager
def through_ttyd(lab: Lab, session: str) -> Iterator[Terminal]:
    tmux = ["tmux", "-u", "-S", "tmux.sock", "attach-session"]
    pane = str(lab.root / "state/sessions" / session / "pane")
    with lab.started(str(PEERS / "ttyd/bin/ttyd"), "--writable", "--interface", "lo", "--cwd", pane, *tmux):
        await_port(7681)
        with connect("127.0.0.1:7681/ws", subprotocols=["tty"]) as socket:
            socket.send_binary(json.dumps({"columns": COLUMNS, "rows": ROWS}).encode())
            yield Terminal(socket, b"0")


def measure(attach: Callable[[], AbstractContextManager[Terminal]]) -> tuple[float, float, float]:
    """The median and the 99th percentile of an echo, and the time of a flood."""
    echoes = []
    with attach() as terminal:
        time.sleep(0.5)
        terminal.enter("ready")
        for _ in range(KEYS):
            time.sleep(0.02)
            echoes.append(terminal.seconds_until(b"~", b"~") * 1000)
        percentiles = statistics.quantiles(echoes, n=100)
        return percentiles[49], percentiles[98], terminal.enter("flood")


def one_round(lab: Lab, server: Server, is_terret_first: bool) -> list[tuple[float, float, float]]:
    """In a new session, whose recording has room for both floods."""
    session = json.loads(server.call("/api/cli/sessions", {"vendor": "shell", "workdir": str(lab.work)}))["session_id"]
    ways = [partial(through_terret, server, session), partial(through_ttyd, lab, session)]
    order = 1 if is_terret_first else -1
    try:
        return [measure(way) for way in ways[::order]][::order]
    finally:
        server.delete(f"/api/cli/sessions/{session}")


def compare(lab: Lab) -> None:
    flood = lab.write("flood", "".join(f"\x1b[32m{n:08}\x1b[0m compiling some module\n" for n in range(FLOOD_LINES)))
    argv = ["sh", str(lab.write("program", PROGRAM))]
    lab.write("config.toml", f"[vendors.shell]\nargv = ['true']\ninteractive = {{ argv = {argv} }}")
    with serving(lab) as server:
        rounds = [one_round(lab, server, number % 2 == 0) for number in range(ROUNDS)]
    ours, theirs = ([statistics.median(each[side][part] for each in rounds) for part in range(3)] for side in range(2))
    shown = "{:.2f} ms, {:.2f} ms".format
    work = "A keystroke's echo: median, 99th percentile"
    report(work, shown(*ours), f"ttyd: {shown(*theirs)}", f"{ours[0] / theirs[0]:.2f}x at the median")
    work = f"A flood of {flood.stat().st_size / 1e6:.0f} MB, until its last line shows"
    report(work, f"{ours[2]:.2f} s", f"ttyd: {theirs[2]:.2f} s", f"{ours[2] / theirs[2]:.2f}x")


def main() -> None:
    # ttyd would give anybody on the machine a terminal.
    in_own_network(__file__)


if __name__ == "__main__":
    with new_lab() as own_lab:
        compare(own_lab)
