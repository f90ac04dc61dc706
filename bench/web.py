"""The web interface, in Chromium."""

import subprocess

from lab import ROOT, heading


def main() -> None:
    script = "npm ci --no-audit --no-fund && npm run bench"
    printed = subprocess.run(script, shell=True, cwd=ROOT / "ui", check=True, stdout=subprocess.PIPE, text=True).stdout
    heading("Work", "First rows", "All read", "A frame: median, 95th percentile", "Elements")
    print(*(line for line in printed.splitlines() if line.startswith("|")), sep="\n", flush=True)
