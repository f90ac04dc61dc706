"""Looking back, with a large store."""

import json
import sqlite3
import time
import uuid
from contextlib import closing

from lab import TERRET, Lab, median_cost, new_lab, report, require
from server import Server, median_ms, serving

RUNS = 100_000


def fill(lab: Lab) -> str:
    """Copies of one real run, since making each would take minutes. Returns the id of the one in the middle."""
    lab.write("config.toml", "[vendors.echo]\nargv = ['cat']\nstdin = '{prompt}'")
    lab.measure(TERRET, "run", "echo", "An ordinary task, of about the length that people write. " * 5)
    ids = [str(uuid.uuid4()) for _ in range(RUNS - 1)]
    with closing(sqlite3.connect(lab.root / "state/store.sqlite")) as store, store:
        copies = [
            """INSERT INTO runs SELECT :key, :id, mode, vendor, isolation, started_ms - :key * 20000, batch, batch_size,
               owner, state, session, replace(summary, id, :id), carry FROM runs WHERE key = 1""",
            "INSERT INTO requests SELECT :key, NULL, request FROM requests WHERE run = 1",
            "INSERT INTO batches SELECT NULL, :key, first_seq, last_seq, has_tools, events FROM batches WHERE run = 1",
        ]
        for copy in copies:
            store.executemany(copy, ({"key": key, "id": name} for key, name in enumerate(ids, 2)))
    return ids[RUNS // 2]


def command_ms(lab: Lab, *arguments: str) -> float:
    require(b"An ordinary task" in lab.measure(TERRET, *arguments)[1], f"{arguments[0]} showed no run")
    return median_cost(11, lambda: lab.measure(TERRET, *arguments)[0]).wall * 1000


def route_ms(server: Server, path: str, field: str) -> float:
    def once() -> float:
        began = time.perf_counter()
        require(len(json.loads(server.call(path))[field]) > 0, f"{path} found nothing")
        return time.perf_counter() - began

    return median_ms(once, 5)


def main() -> None:
    with new_lab() as lab:
        middle = fill(lab)
        times = [command_ms(lab, *arguments) for arguments in (["runs"], ["show", middle], ["logs", middle])]
        report(
            f"`runs`, `show` and `logs`, with {RUNS:,} stored runs", ", ".join(f"{ms:.1f} ms" for ms in times), "", ""
        )
        with serving(lab) as server:
            search = route_ms(server, f"/api/cli/runs?brief=true&search={middle}", "runs")
            usage = route_ms(server, "/api/cli/usage", "usage")
        report("A search of all of them, and their usage by day, over HTTP", f"{search:.0f} ms, {usage:.0f} ms", "", "")
