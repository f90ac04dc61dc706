#!/usr/bin/env python3
"""Builds Terret, installs the peers, and prints a table. Name benchmarks to run only those."""

import importlib
import subprocess
import sys

from lab import PEERS, ROOT, report

BENCHMARKS = ["streams", "server", "real_clis", "python_api", "batches", "history", "web", "soak", "containers"]
NODE_SDK = "@anthropic-ai/claude-agent-sdk@0.3.358"
PEER_SDK = "claude-agent-sdk==0.2.205"


def main() -> None:
    preparations = [
        ["cargo", "build", "--quiet", "--release", "--workspace", "--bins", "--examples"],
        ["scripts/install-clis"],
        [sys.executable, "-m", "venv", str(PEERS)],
        [str(PEERS / "bin/pip"), "install", "--quiet", "--disable-pip-version-check", PEER_SDK],
        ["npm", "install", "--prefix", str(PEERS), "--omit=optional", "--no-audit", "--no-fund", NODE_SDK],
    ]
    for command in preparations:
        subprocess.run(command, cwd=ROOT, check=True, stdout=sys.stderr)
    report("Work", "Terret", "Compared with", "Ratio")
    report("---", "---", "---", "---")
    for name in sys.argv[1:] or BENCHMARKS:
        importlib.import_module(name).main()


main()
