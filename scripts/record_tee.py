"""Stands between Terret and a CLI, and logs what passes. Usage: record_tee.py LOG PROGRAM [ARGUMENT...]"""

import base64
import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO


class Log:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.lock = threading.RLock()
        self.session_lines = 0

    def add(self, channel: str, line: bytes) -> None:
        with self.lock, self.path.open("ab") as file:
            file.write(channel.encode() + b" " + line.rstrip(b"\r\n") + b"\n")

    def add_session_file(self) -> None:
        """Adds what is new in Copilot's session file, less the records that repeat its prompts and its stream."""
        for path in Path.home().glob(".copilot/session-state/*/events.jsonl"):
            with self.lock:
                lines = path.read_bytes().split(b"\n")[:-1]
                for line in lines[self.session_lines :]:
                    if json.loads(line)["type"].startswith("session."):
                        self.add("file", line)
                self.session_lines = len(lines)


def follow_feed(log: Log, port: str, connected: threading.Event) -> None:
    """Listens to OpenCode's events beside Terret."""
    login = f"{os.environ['OPENCODE_SERVER_USERNAME']}:{os.environ['OPENCODE_SERVER_PASSWORD']}"
    connection = http.client.HTTPConnection("127.0.0.1", int(port))
    connection.request("GET", "/event", headers={"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"})
    with contextlib.suppress(OSError, http.client.HTTPException):
        for line in connection.getresponse():
            # Its built-in plugins announce themselves in their dozens, which would double a recording's size.
            if line.startswith(b"data: ") and b'"plugin.added"' not in line:
                log.add("feed", line.removeprefix(b"data: "))
                connected.set()


def copy(log: Log, channel: str, source: IO[bytes], sink: IO[bytes], port: str | None = None) -> None:
    with contextlib.suppress(BrokenPipeError), sink:
        for line in source:
            log.add_session_file()
            log.add(channel, line)
            # The server is up once the CLI speaks. Holding this line back keeps the first events from being missed.
            if port:
                connected = threading.Event()
                threading.Thread(target=follow_feed, args=(log, port, connected), daemon=True).start()
                connected.wait(20)
                port = None
            sink.write(line)
            sink.flush()


def main() -> None:
    log, argv = Log(sys.argv[1]), sys.argv[2:]
    log.add_session_file()
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    port = next((word.removeprefix("--port=") for word in argv if word.startswith("--port=")), None)
    threading.Thread(target=copy, args=(log, "in", sys.stdin.buffer, child.stdin), daemon=True).start()
    readers = [
        threading.Thread(target=copy, args=(log, "out", child.stdout, sys.stdout.buffer, port)),
        threading.Thread(target=copy, args=(log, "err", child.stderr, sys.stderr.buffer)),
    ]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    status = max(child.wait(), -1)
    log.add_session_file()
    log.add("exit", str(status).encode())
    # An ordinary exit would wait for the thread that reads stdin.
    os._exit(status % 256)


if __name__ == "__main__":
    main()
