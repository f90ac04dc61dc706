"""A throwaway world for each test: its own home, store, repository and environment."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest

import terret

CHECKOUT = Path(__file__).resolve().parents[2]
CLIS = CHECKOUT / "target/clis/node_modules/.bin"

# A shell's background job ignores SIGINT, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def terret_command():
    """The path of the command that the wheel installed."""
    assert Path(terret.__file__).is_relative_to(sys.prefix), "run scripts/test-python, which tests the built wheel"
    return str(Path(sys.prefix) / "bin/terret")


@pytest.fixture(scope="session")
def search_path(tmp_path_factory, terret_command):
    """The pinned CLIs, then only the tools that tests need, so that no CLI of this machine can be picked up."""
    assert (CLIS / "claude").exists(), "the pinned CLIs are missing: run scripts/install-clis"
    assert shutil.which("tmux"), "the tests need tmux"
    tools = tmp_path_factory.mktemp("tools")
    # Version managers put shims on PATH that need the user's home.
    node = subprocess.check_output(["node", "-p", "process.execPath"], text=True).strip()
    python = Path(sys.executable).resolve()
    for name, real in {"node": node, "python3": python, "tmux": shutil.which("tmux"), "terret": terret_command}.items():
        (tools / name).symlink_to(real)
    return f"{CLIS}:{tools}:/usr/bin:/bin"


class World:
    def __init__(self, root, search_path, command):
        self.root, self.work, self.command = root, root / "wörk dir", command
        self.children = []
        self.work.mkdir()
        (root / "home").mkdir()
        self.env = {
            "PATH": search_path,
            "LANG": "C.UTF-8",
            "HOME": str(root / "home"),
            "TERRET_HOME": str(root / "state"),
            "TERRET_CONFIG": str(self.file("config.toml", "")),
            "TERRET_REHEARSAL_CACHE": str(CHECKOUT / "target/tmp/rehearsal-cache"),
        }
        subprocess.run(["git", "init", "-q"], cwd=self.work, env=self.env, check=True)

    def file(self, name, text):
        """Writes a file outside the repository, and returns its path."""
        (self.root / name).write_text(text, encoding="utf-8")
        return self.root / name

    def script(self, *steps, name="script.toml"):
        """A rehearsal script. Each step is the inside of an inline table."""
        return self.file(name, "step = [\n" + "".join(f"{{ {step} }},\n" for step in steps) + "]")

    def rehearsed(self, vendor, *steps):
        """A request for a real CLI."""
        request = {"vendor": vendor, "prompt": "Do the task.", "workdir": self.work}
        return {**request, "rehearse": self.script(*steps, name=f"{vendor}.toml")}

    def stand_in(self, script):
        """Makes the vendor `child` this shell script, headless and in a terminal, and returns a request for it."""
        argv = f"argv = ['sh', '{self.file('child.sh', script)}']"
        self.file("config.toml", f"[vendors.child]\n{argv}\nstdin = '{{prompt}}'\ninteractive = {{ {argv} }}")
        return {"vendor": "child", "prompt": "Go.", "workdir": str(self.work)}

    def spawn(self, *argv):
        pipe = subprocess.PIPE
        child = subprocess.Popen(argv, cwd=self.work, env=self.env, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        self.children.append(child)
        return child

    def python(self, program):
        return self.spawn(sys.executable, "-X", "dev", "-c", program)

    def listing(self, *arguments):
        """What the installed command prints with `--output json`."""
        argv = [self.command, *arguments, "--output", "json"]
        return json.loads(subprocess.check_output(argv, cwd=self.work, env=self.env))

    def endings(self):
        """Each stored run's finish reason, newest first."""
        return [run["finish_reason"] for run in self.listing("runs")]

    def eventually(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.05)

    def close(self):
        for child in self.children:
            with child:
                child.kill()
        for session in self.listing("session", "list"):
            subprocess.run([self.command, "session", "stop", session["id"]], env=self.env, check=True)


@pytest.fixture(autouse=True)
def world(search_path, terret_command, monkeypatch):
    """Also clears this process's environment and moves it into the repository, since harnesses inherit both."""
    # Outside this checkout, whose own files a CLI would read, and outside /tmp, where sandboxes allow writes.
    with tempfile.TemporaryDirectory(prefix="terret-", dir="/var/tmp", ignore_cleanup_errors=True) as root:
        world = World(Path(root).resolve(), search_path, terret_command)
        with mock.patch.dict(os.environ, world.env, clear=True), monkeypatch.context() as patch:
            patch.chdir(world.work)
            yield world
            world.close()


@pytest.fixture
def harness(world):
    """It reads the configuration now, so a test with a stand-in makes its own."""
    harness = terret.CodingCliHarness.local_default()
    yield harness
    harness.cancel()


@pytest.fixture(params=["claude", "codex"])
def vendor(request):
    return request.param
