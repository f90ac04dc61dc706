"""The web interface, in Chromium."""

from lab import ROOT, heading, report_rows_of


def main() -> None:
    heading("Work", "First rows", "All read", "A frame: median, 95th percentile", "Elements")
    report_rows_of(["sh", "-c", "npm ci --no-audit --no-fund && npm run bench"], ROOT / "ui")
