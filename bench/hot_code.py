#!/usr/bin/env python3
"""Rewrites crates/terret-cli/hot-code.ld from the functions that ordinary work runs. It needs Valgrind.

Linux maps a program's pages sixteen at a time, so functions that are scattered among unused ones cost memory.
"""

import json
import re
import subprocess
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

import dialects
import streams
from lab import ROOT, TERRET, Lab, new_lab
from server import serving

SCRIPT = ROOT / "crates/terret-cli/hot-code.ld"
# Of unused code that one pattern may take in. More makes the file shorter, and slower to go out of date.
SPARE_BYTES = 1500
# Instances of a generic function can be alike for thousands of characters.
LONGEST_PATTERN = 300


def traced(lab: Lab) -> list[str]:
    options = ["--quiet", "--demangle=no", "--compress-strings=no", f"--callgrind-out-file={lab.root}/trace.%p"]
    return ["valgrind", "--tool=callgrind", *options]


def runs(lab: Lab) -> None:
    for lines in (streams.deltas(3000), streams.tool_calls(1200)):
        streams.replay(lab, lines)
        for output in ("text", "events"):
            lab.measure(*traced(lab), TERRET, "run", "claude", "Go.", "--output", output)


def server_at_rest(lab: Lab) -> None:
    with serving(lab, *traced(lab)):
        pass


def other_work(lab: Lab) -> None:
    streams.replay(lab, streams.tool_calls(10))
    with serving(lab, *traced(lab)) as server:
        events = server.subscribe()
        run = json.loads(server.call("/api/cli/runs", {"vendor": "claude", "workdir": ".", "prompt": "Go."}))["run_id"]
        server.call(f"/api/cli/runs/{run}?wait=true")
        next(event for event in events if event["kind"] == "run_finished")
    for arguments in (["runs"], ["show", run], ["logs", run]):
        lab.measure(*traced(lab), TERRET, *arguments)
    for vendor in ("codex", "gemini", "copilot", "opencode"):
        lab.measure(*traced(lab), TERRET, "run", vendor, "Go.", "--dry-run")
    for dialect in dialects.DIALECTS.values():
        calls = dialect.call(0) if dialect.call else []
        dialects.replay(lab, dialect, [*calls, dialect.text("Done.")])
        lab.measure(*traced(lab), TERRET, "run", "child", "Go.")


def functions_of(work: Callable[[Lab], None]) -> set[str]:
    with new_lab() as lab:
        work(lab)
        traces = "".join(trace.read_text() for trace in lab.root.glob("trace.*"))
    return {stem(name) for name in re.findall(r"^fn=([^'\s]+)", traces, re.MULTILINE)}


def stem(symbol: str) -> str:
    """Without the number that tells apart functions of one name, or the crates' hashes, which each compiler changes."""
    unnumbered = re.sub(r"\.(llvm\.)?\d+$", "", symbol)
    return re.sub(r"(?<=Cs)[0-9A-Za-z]{8,11}(?=_\d)", lambda digits: "?" * len(digits[0]), unnumbered)


def sizes(program: Path) -> dict[str, int]:
    listed = subprocess.run(["nm", "--print-size", program], check=True, capture_output=True, text=True).stdout
    found: dict[str, int] = {}
    for size, name in re.findall(r"^\S+ (\S+) [tT] (\S+)$", listed, re.MULTILINE):
        found[stem(name)] = found.get(stem(name), 0) + int(size, 16)
    return found


def prefixes(functions: list[tuple[str, int]], hot: set[str], length: int = 0) -> Iterator[str]:
    """The shortest that cover the hot ones and little else. `functions` are sorted, and alike up to `length`."""
    if not any(name in hot for name, _ in functions):
        return
    first, is_spare = functions[0][0], sum(size for name, size in functions if name not in hot) <= SPARE_BYTES
    if is_spare or len(first) < length or length == LONGEST_PATTERN:
        yield first[:length]
        return
    for _, alike in groupby(functions, key=lambda function: function[0][: length + 1]):
        yield from prefixes(list(alike), hot, length + 1)


def main() -> None:
    build = ["cargo", "rustc", "--release", "--package", "terret-cli", "--bin", "terret", "--", "-C", "strip=none"]
    subprocess.run(build, cwd=ROOT, check=True)
    left, starts = sizes(Path(TERRET)), list[str]()
    run, rest, other = (functions_of(work) for work in (runs, server_at_rest, other_work))
    # In this order, what each kind of process needs lies together.
    for hot in (rest - run, rest & run, run - rest, other - run - rest):
        later = set(left) & (run | rest | other) - hot
        weights = sorted((name, SPARE_BYTES + 1 if name in later else size) for name, size in left.items())
        found = tuple(prefixes(weights, hot))
        left = {name: size for name, size in left.items() if not name.startswith(found)}
        starts += found
    body = "\n".join(f'*(".text.{start}*")' for start in dict.fromkeys(starts))
    heading = "/* Written by bench/hot_code.py. A pattern that matches nothing any more does no harm. */"
    SCRIPT.write_text(f"{heading}\nSECTIONS {{ .text.hot : {{\n{body}\n}} }} INSERT BEFORE .text;\n")


if __name__ == "__main__":
    main()
