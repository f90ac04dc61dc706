#!/usr/bin/env python3
"""Builds Terret, installs the peers, and prints tables. Name benchmarks to run only those."""

import importlib
import subprocess
import sys

from lab import PEERS, ROOT, heading

BENCHMARKS = [
    *["streams", "atomr", "terminals", "server", "real_clis", "python_api", "batches", "history", "containers"],
    *["soak", "dialects", "features", "web"],
]
OWN_HEADINGS = ["dialects", "features", "web"]
NODE_SDK = "@anthropic-ai/claude-agent-sdk@0.3.362"
PYTHON_PACKAGES = ["claude-agent-sdk==0.2.207", "websocket-client==1.9.2"]
ATOMR = "atomr-agents-coding-cli-harness-web@0.21.0"
TTYD = "ttyd=1.7.7"


def main() -> None:
    names = sys.argv[1:] or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    preparations = [
        ["cargo", "build", "--quiet", "--release", "--locked"],
        ["cargo", "build", "--quiet", "--release", "--locked", "--package", "terret-rehearsal", "--examples"],
        ["scripts/install-clis"],
        [sys.executable, "-m", "venv", str(PEERS)],
        [str(PEERS / "bin/pip"), "install", "--quiet", "--disable-pip-version-check", *PYTHON_PACKAGES],
        ["npm", "install", "--prefix", str(PEERS), "--omit=optional", "--no-audit", "--no-fund", NODE_SDK],
    ]
    if "atomr" in names:
        preparations.append(["cargo", "install", "--quiet", "--locked", "--root", str(PEERS), ATOMR])
    if "terminals" in names and not (PEERS / "ttyd").exists():
        preparations.append(["micromamba", "create", "-qy", "--prefix", str(PEERS / "ttyd"), "-c", "conda-forge", TTYD])
    for command in preparations:
        subprocess.run(command, cwd=ROOT, check=True, stdout=sys.stderr)
    for name in names:
        if name not in OWN_HEADINGS:
            heading(f"Work (`{name}`)", "Terret", "Compared with", "Ratio")
        importlib.import_module(name).main()


main()
