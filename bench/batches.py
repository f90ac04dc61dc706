"""A batch of trivial tasks, and a worktree of a large repository."""

import json

from lab import TERRET, Cost, median_cost, median_costs, new_lab, report, require

CONFIG = "[vendors.echo]\nargv = ['cat']\nstdin = '{prompt}'"
FILES = 20_000


def batch(count: int) -> Cost:
    with new_lab() as lab:
        lab.write("config.toml", CONFIG)
        tasks = lab.write("tasks.jsonl", "".join(json.dumps({"prompt": f"task {n}"}) + "\n" for n in range(count)))
        cost, printed = lab.measure(TERRET, "batch", str(tasks), "-j", "8", "--vendor", "echo")
        require(printed.count(b'"finish_reason":"completed"') == count, "not every task completed")
        return cost


def main() -> None:
    few, many = median_costs(3, lambda: batch(1000), lambda: batch(10_000))
    ours = f"{many.wall:.1f} s, {many.mebibytes:.1f} MiB"
    report(
        "A batch of 10,000 trivial tasks", ours, f"1,000 tasks: {few.wall:.2f} s", f"{many.wall / few.wall:.1f}x time"
    )
    with new_lab() as lab:
        lab.write("config.toml", CONFIG)
        lab.commit_files(FILES)
        copy = median_cost(3, lambda: lab.measure(TERRET, "run", "echo", "Go.", "--worktree")[0])
        linked = median_cost(3, lambda: lab.measure("sh", "-c", 'git worktree add -q --detach "$(mktemp -dp ..)"')[0])
        work = f"A trivial run in a worktree of {FILES:,} files, with its patch"
        report(
            work, f"{copy.wall:.2f} s", f"`git worktree add`: {linked.wall:.2f} s", f"{copy.wall / linked.wall:.1f}x"
        )
