"""The same few calls through the command, HTTP and Python."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from lab import TERRET, Lab
from server import Server

Json = dict[str, Any]
T = TypeVar("T")


class Interface(Protocol):
    def run(self, request: Json) -> Json: ...
    def batch(self, tasks: list[Json]) -> list[Json]: ...
    def diff(self, run: str) -> bytes: ...
    def apply(self, run: str) -> object: ...
    def start_session(self, request: Json) -> str: ...
    def screen(self, session: str) -> str: ...
    def stop_session(self, session: str) -> object: ...


@dataclass
class Command:
    lab: Lab

    def terret(self, *arguments: str) -> bytes:
        return self.lab.output(TERRET, *arguments)

    def run(self, request: Json) -> Json:
        file = self.lab.write("request.json", json.dumps(request))
        return dict(json.loads(self.terret("run", "--request", str(file), "--output", "json")))

    def batch(self, tasks: list[Json]) -> list[Json]:
        file = self.lab.write("tasks.jsonl", "\n".join(map(json.dumps, tasks)))
        return [json.loads(line) for line in self.terret("batch", "--fresh", str(file)).splitlines()]

    def diff(self, run: str) -> bytes:
        return self.terret("diff", run)

    def apply(self, run: str) -> object:
        return self.terret("apply", run)

    def start_session(self, request: Json) -> str:
        return self.terret("session", "start", request["vendor"], "--detach").decode().strip()

    def screen(self, session: str) -> str:
        return self.terret("session", "screen", session).decode()

    def stop_session(self, session: str) -> object:
        return self.terret("session", "stop", session)


@dataclass
class Http:
    server: Server

    def call(self, path: str, body: Json | None = None) -> Json:
        return dict(json.loads(self.server.call(f"/api/cli/{path}", body)))

    def run(self, request: Json) -> Json:
        return self.call(f"runs/{self.call('runs', request)['run_id']}?wait=true")

    def batch(self, tasks: list[Json]) -> list[Json]:
        state = self.call(f"batches/{self.call('batches', {'tasks': tasks})['batch_id']}?wait=true")
        return [self.call(f"runs/{run}") for run in state["runs"]]

    def diff(self, run: str) -> bytes:
        return self.server.call(f"/api/cli/runs/{run}/diff")

    def apply(self, run: str) -> object:
        return self.call(f"runs/{run}/apply", {})

    def start_session(self, request: Json) -> str:
        return str(self.call("sessions", request)["session_id"])

    def screen(self, session: str) -> str:
        return self.server.call(f"/api/cli/sessions/{session}/screen").decode()

    def stop_session(self, session: str) -> object:
        self.server.delete(f"/api/cli/sessions/{session}")
        return None


class Python:
    def __init__(self, lab: Lab) -> None:
        # Only the environment that has the wheel gets this far.
        import terret

        os.environ.clear()
        os.environ.update(lab.env)
        self.harness = terret.CodingCliHarness.local_default()
        self.loop = asyncio.new_event_loop()

    def wait(self, call: Callable[[], Awaitable[T]]) -> T:
        async def awaited() -> T:
            return await call()

        return self.loop.run_until_complete(awaited())

    def run(self, request: Json) -> Json:
        return dict(self.wait(lambda: self.harness.run_headless(request)))

    def batch(self, tasks: list[Json]) -> list[Json]:
        return [dict(result or {}) for result in self.wait(lambda: self.harness.batch(tasks))["results"]]

    def diff(self, run: str) -> bytes:
        return self.wait(lambda: self.harness.diff(run))

    def apply(self, run: str) -> object:
        return self.wait(lambda: self.harness.apply(run))

    def start_session(self, request: Json) -> str:
        self.session = self.wait(lambda: self.harness.start_interactive(request))
        return self.session.id

    def screen(self, session: str) -> str:
        return self.wait(self.session.screen)

    def stop_session(self, session: str) -> object:
        return self.wait(lambda: self.harness.stop_session(session))
