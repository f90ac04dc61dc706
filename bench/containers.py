"""What a container or a Pod adds to a run. It needs root, and what scripts/engines/install installs."""

import os
import sys

from lab import ROOT, TERRET, Cost, Lab, median_cost, new_lab, report, report_rows_of, require

IMAGE = "localhost/terret-test-small"
CONFIG = f"[vendors.edit]\nargv = ['sh', '-c', 'echo more | tee -a 0/0.txt']\nimage = '{IMAGE}'"
BY_HAND = (
    "kubectl run $0 --image $1 --image-pull-policy Never --restart Never --attach --quiet -- sh -c 'echo more';"
    "kubectl delete pod $0 --force >&2"
)


def timed(lab: Lab, *argv: str) -> float:
    def once() -> Cost:
        cost, printed = lab.measure(*argv)
        require(b"more" in printed, f"{argv[0]} did not run the command")
        return cost

    return median_cost(5, once).wall


def compare() -> None:
    for files in (10, 20_000):
        with new_lab() as lab:
            lab.env |= {"DOCKER_HOST": os.environ["DOCKER_HOST"], "KUBECONFIG": os.environ["TERRET_TEST_KUBECONFIG"]}
            lab.write("config.toml", CONFIG)
            lab.commit_files(files)
            peers = {
                "docker": ("`docker run`", ["docker", "run", "--rm", IMAGE, "sh", "-c", "echo more"]),
                "kubernetes": ("`kubectl run`, with no files", ["sh", "-c", BY_HAND, "terret-bench", IMAGE]),
            }
            for place, (name, command) in peers.items():
                ours, theirs = timed(lab, TERRET, "run", "edit", "", "--isolation", place), timed(lab, *command)
                work = f"A trivial run with `--isolation {place}`, in a repository of {files:,} files"
                report(work, f"{ours:.2f} s", f"{name}: {theirs:.2f} s", f"{ours / theirs:.1f}x")


def main() -> None:
    # Only for this, since an idle cluster takes enough CPU to disturb the others.
    report_rows_of([str(ROOT / "scripts/engines/run"), sys.executable, __file__], ROOT)


if __name__ == "__main__":
    compare()
