"""The server: many runs at once, and its cost at rest."""

import fcntl
import http.client
import json
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from lab import TERRET, Lab, new_lab, report, require
from streams import envelope, result

RUNS, BURSTS, DELTAS_IN_BURST = 500, 10, 20
OPEN_FILES, TARGET_MEBIBYTES = 1024, 48
PIECE = "some more text. "

# No run goes on until the gate's lock is free, so all of them are alive at once.
STAND_IN = """#!/bin/sh
cat "$HOME/burst"
flock --shared "$HOME/gate" true
for burst in $(seq {further}); do sleep 0.1; cat "$HOME/burst"; done
cat "$HOME/ending"
"""


class Server:
    def __init__(self, pid: int, link: str) -> None:
        self.pid = pid
        self.address, self.token = link.removeprefix("http://").split("/#token=")
        self.connection = http.client.HTTPConnection(self.address, timeout=120)

    def send(
        self, connection: http.client.HTTPConnection, path: str, body: dict[str, Any] | None = None
    ) -> http.client.HTTPResponse:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        connection.request(method, path, content, headers)
        response = connection.getresponse()
        require(response.status in (200, 202), f"{path} answered {response.status}")
        return response

    def call(self, path: str, body: dict[str, Any] | None = None) -> bytes:
        return self.send(self.connection, path, body).read()

    def delete(self, path: str) -> None:
        self.connection.request("DELETE", path, headers={"Authorization": f"Bearer {self.token}"})
        with self.connection.getresponse() as response:
            require(response.status == 204, f"{path} answered {response.status}")

    def start_run(self, lab: Lab) -> str:
        reply = self.call("/api/cli/runs", {"vendor": "child", "workdir": str(lab.work), "prompt": "Go."})
        return str(json.loads(reply)["run_id"])

    def subscribe(self) -> Iterator[dict[str, Any]]:
        """Subscribes at once, and reads only as it is iterated."""
        stream = self.send(http.client.HTTPConnection(self.address, timeout=120), "/api/cli/runs/events")
        return (json.loads(line.removeprefix(b"data: ")) for line in stream if line.startswith(b"data: "))

    def mebibytes(self, measure: str) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{measure}:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        """Without its children. This is how Linux numbers the clock of another process."""
        return time.clock_gettime(~self.pid << 3 | 2)


@contextmanager
def serving(lab: Lab, *launcher: str) -> Iterator[Server]:
    with lab.started(*launcher, TERRET, "serve", "--port", "0") as process:
        assert process.stdout
        server = Server(process.pid, process.stdout.readline().decode().strip())
        with closing(server.connection):
            require(server.call("/healthz") == b"ok", "the server is not healthy")
            yield server


def read_every_event(events: Iterator[dict[str, Any]]) -> int:
    last: Counter[str] = Counter()
    text: Counter[str] = Counter()
    finished = 0
    for event in events:
        run = event["run_id"]
        last[run] += 1
        require(event["seq"] == last[run], "an event was lost or repeated")
        text[run] += len(event.get("text") or "")
        if event["kind"] == "run_finished":
            require(event["reason"] == "completed", f"a run failed: {event['error']}")
            require(text[run] == BURSTS * DELTAS_IN_BURST * len(PIECE), "text was lost")
            finished += 1
        if finished == RUNS:
            break
    require(finished == RUNS, "the stream ended early")
    return last.total()


def many_runs(lab: Lab) -> None:
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": PIECE}}
    lab.write("burst", (json.dumps(envelope("stream_event", event=delta)) + "\n") * DELTAS_IN_BURST)
    lab.write("ending", json.dumps(result(PIECE)) + "\n")
    program = lab.write("stand-in", STAND_IN.format(further=BURSTS - 1))
    lab.write("config.toml", f"max_concurrent_runs = {RUNS}\n[vendors.child]\nargv = ['{program}']\ndialect = 'claude'")
    limited = ["sh", "-c", f'ulimit -S -n {OPEN_FILES} && exec "$@"', "sh"]
    with ThreadPoolExecutor() as pool, serving(lab, *limited) as server:
        subscriber, watcher = pool.submit(read_every_event, server.subscribe()), server.subscribe()
        with lab.write("gate", "").open() as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            silent = {server.start_run(lab) for _ in range(RUNS)}
            while silent:
                event = next(watcher)
                require(event["kind"] != "run_finished", f"a run ended before all had started: {event}")
                if event["kind"] == "assistant_text_delta":
                    silent.discard(event["run_id"])
        count, peak = subscriber.result(), server.mebibytes("VmHWM")
        work = f"{RUNS} runs at once, to one subscriber, with a soft limit of {OPEN_FILES} files"
        ours = f"all {count} events, {peak:.1f} MiB, {server.cpu_seconds():.2f} CPU s"
        report(work, ours, f"the target: {TARGET_MEBIBYTES} MiB", f"{peak / TARGET_MEBIBYTES:.2f}x memory")


def at_rest(lab: Lab) -> None:
    def start_up() -> float:
        began = time.perf_counter()
        with serving(lab):
            return time.perf_counter() - began

    report("The server, from its start to its first answer", f"{median_ms(start_up, 21):.1f} ms", "", "")
    with serving(lab) as server:
        time.sleep(1)
        before = server.cpu_seconds()
        time.sleep(5)
        spent = (server.cpu_seconds() - before) * 1000
        report("The server at rest", f"{server.mebibytes('VmRSS'):.1f} MiB, {spent:.1f} CPU ms in 5 s", "", "")


def median_ms(once: Callable[[], float], rounds: int) -> float:
    return statistics.median(once() for _ in range(rounds)) * 1000


def main() -> None:
    for benchmark in (many_runs, at_rest):
        with new_lab() as lab:
            benchmark(lab)
