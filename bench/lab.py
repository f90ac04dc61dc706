"""What every benchmark needs: a throwaway home, and ways to measure a process."""

import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TERRET = os.environ.get("BENCH_TERRET", str(ROOT / "target/release/terret"))
PEERS = ROOT / "target/peers"


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    mebibytes: float


class Lab:
    """A directory that is the home, the store and the working directory of what is measured."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.work = root / "work"
        self.work.mkdir()
        self.env = {
            "PATH": f"{ROOT / 'target/clis/node_modules/.bin'}:{os.environ['PATH']}",
            "HOME": str(root),
            "TERRET_HOME": str(root / "state"),
            "TERRET_CONFIG": str(self.write("config.toml", "")),
        }

    def write(self, name: str, text: str) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o700)
        return path

    def commit_files(self, count: int) -> None:
        """Makes the working directory a repository of this many files of about 2 KB."""
        for number in range(count):
            self.write(f"work/{number % 200}/{number}.txt", f"line {number}\n" * 200)
        commit = "git init -q; git add .; git -c user.name=B -c user.email=b@example.com -c gc.auto=0 commit -qm all"
        subprocess.run(["sh", "-ec", commit], cwd=self.work, env=self.env, check=True)

    @contextmanager
    def started(self, *argv: str) -> Iterator["subprocess.Popen[bytes]"]:
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(argv, env=self.env, cwd=self.work, stdin=pipe, stdout=pipe, stderr=quiet) as process:
            try:
                yield process
            finally:
                process.terminate()

    def measure(self, *argv: str, stdin: bytes = b"") -> tuple[Cost, bytes]:
        """CPU includes the children. GNU time gives the peak, since a child of Python would inherit Python's."""
        peak, out = self.root / "peak", self.root / "stdout"
        before, began = children_cpu(), time.perf_counter()
        with out.open("wb") as stdout:
            timed = ["/usr/bin/time", "--format=%M", f"--output={peak}", *argv]
            ran = subprocess.run(
                timed, check=False, env=self.env, cwd=self.work, input=stdin, stdout=stdout, stderr=subprocess.PIPE
            )
        wall, cpu = time.perf_counter() - began, children_cpu() - before
        if ran.returncode != 0:
            sys.exit(f"{argv[0]} failed: {ran.stderr.decode()}")
        return Cost(wall, cpu, int(peak.read_text()) / 1024), out.read_bytes()

    def output(self, *argv: str) -> bytes:
        quiet = subprocess.DEVNULL
        return subprocess.check_output(argv, env=self.env, cwd=self.work, stdin=quiet, stderr=quiet)

    def wall_ms(self, *argv: str) -> float:
        """With nothing around it, for commands of a few milliseconds."""
        began = time.perf_counter()
        self.output(*argv)
        return (time.perf_counter() - began) * 1000


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def new_lab() -> Iterator[Lab]:
    # What the last one wrote and removed would otherwise reach the disk during this one.
    os.sync()
    with tempfile.TemporaryDirectory(prefix="terret-bench-", dir="/var/tmp", ignore_cleanup_errors=True) as root:
        yield Lab(Path(root))


def in_own_network(script: str) -> None:
    """Runs a script with the peers' Python, where loopback is its own and there is no other interface."""
    sealed = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    subprocess.run([*sealed, PEERS / "bin/python", script], check=True)


def await_port(port: int) -> None:
    for _ in range(1000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.01)
    sys.exit(f"nothing listens on port {port}")


def median_costs(rounds: int, *sides: Callable[[], Cost]) -> list[Cost]:
    """The sides take turns, so that a change in the machine's speed falls on all alike."""
    middle = statistics.median
    return [
        Cost(middle(c.wall for c in costs), middle(c.cpu for c in costs), middle(c.mebibytes for c in costs))
        for costs in zip(*([once() for once in sides] for _ in range(rounds)), strict=True)
    ]


def median_cost(rounds: int, once: Callable[[], Cost]) -> Cost:
    return median_costs(rounds, once)[0]


def require(condition: bool, what: str) -> None:
    """A figure counts only if the work was really done."""
    if not condition:
        sys.exit(f"invalid measurement: {what}")


def report(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    report(*cells)
    report(*["---"] * len(cells))


def report_rows_of(command: list[str], directory: Path) -> None:
    """For a command that prints other things among them."""
    printed = subprocess.check_output(command, cwd=directory, text=True)
    print(*(line for line in printed.splitlines() if line.startswith("|")), sep="\n", flush=True)
