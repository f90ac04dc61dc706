"""Many misbehaving children and cancels in one server, and kills of Terret at random moments."""

import json
import random
import sqlite3
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from lab import TERRET, Lab, new_lab, report, require
from server import Server, serving

RUNS, AT_ONCE, KILLS = 10_000, 48, 200
# An argument that no other process of the machine has.
SLEEP = "86400.5"

PRELUDE = f"""
open='{{"type":"stream_event","event":{{"type":"content_block_delta","index":0,"delta":{{"type":"text_delta","text":"'
say() {{ printf '%s%s"}}}}}}\\n' "$open" "$1"; }}
finish() {{ echo '{{"type":"result","subtype":"success","is_error":false,"result":"done"}}'; }}
stay() {{ sleep {SLEEP}; }}
"""
FAMILY = f"trap '' TERM; stay & setsid sleep {SLEEP} & (setsid sleep {SLEEP} &); (env -i sleep {SLEEP} &); wait"


def printed(**line: object) -> str:
    return f"echo '{json.dumps(line)}'"


def reply(kind: str, role: str = "assistant", **block: object) -> str:
    return printed(type=role, message={"id": "m", "content": [{"type": kind, **block}]})


CALL = reply("tool_use", id="1", name="Bash", input={})
FAILURE = reply("tool_result", "user", tool_use_id="1", is_error=True, content="Exit code 3")

# How many in a thousand runs, the child, and how its run ends unless it is cancelled.
CHILDREN = {
    "P1": (1, """printf %s "$open"; head -c 20971520 /dev/zero | tr '\\0' a; echo '"}}}'; finish""", "completed"),
    "P2": (1, "head -c 70000000 /dev/zero | tr '\\0' a; echo; finish", "completed"),
    "P3": (120, "say é | dd bs=1 2>/dev/null; printf '\\377\\n'; finish", "completed"),
    "P4": (100, 'echo Welcome; echo; printf "%s\\r\\n" "$(say one)"; printf %s "$(finish)"', "completed"),
    "P5": (100, 'yes "$(say early)" | head -n 2500; finish', "completed"),
    "P6": (8, "yes complaint | head -c 10485760 >&2; exit 7", "process_error"),
    "P7": (100, "finish; cat > /dev/null", "completed"),
    "L1": (40, "trap '' TERM; finish; stay", "completed"),
    "L2": (60, "finish; while echo chatter; do sleep 0.1; done &", "completed"),
    "L3": (40, "say begun; stay", "budget_exhausted"),
    "L4": (80, FAMILY, "budget_exhausted"),
    "L7": (100, "say half", "process_error"),
    "M1": (70, """echo '{"type":"unheard_of","field":[]}'; finish""", "completed"),
    "M2": (30, f"say done; {reply('text', text='done')}; finish", "completed"),
    "M4": (30, f"say false; {printed(type='system', subtype='api_retry', attempt=1)}; say done; finish", "completed"),
    "M5": (30, printed(type="result", subtype="success", is_error=True, result="API Error: 500"), "process_error"),
    "M6": (
        30,
        f"{CALL}; {printed(type='system', subtype='permission_denied', tool_use_id='1')}; {FAILURE}; finish",
        "completed",
    ),
    "M7": (30, f"{CALL}; {FAILURE}; finish", "completed"),
    "M9": (
        30,
        f"{printed(type='system', subtype='init')}; finish; {printed(type='system', subtype='init')}; finish",
        "completed",
    ),
}


def configure(lab: Lab) -> None:
    entries = [
        f"[vendors.{name}]\nargv = ['sh', '{lab.write(name, PRELUDE + script)}', '{{system_file}}']\ndialect = 'claude'"
        for name, (_, script, _) in CHILDREN.items()
    ]
    lab.write("config.toml", "\n".join([f"max_concurrent_runs = {AT_ONCE}", *entries]))


def leaked_processes(lab: Lab) -> int:
    listed = subprocess.run(["ps", "-eo", "args"], capture_output=True, text=True, check=True).stdout.splitlines()
    return sum(line == f"sleep {SLEEP}" or line.startswith(f"sh {lab.root}/") for line in listed)


def one_run(lab: Lab, server: Server, name: str, cancel_after: float | None) -> str:
    request = {"vendor": name, "workdir": str(lab.work), "prompt": "Go.", "system": "A private file."}
    with closing(HTTPConnection(server.address, timeout=300)) as connection:
        idle = {"idle_timeout": 2} if CHILDREN[name][2] == "budget_exhausted" else {}
        run = "/api/cli/runs/" + json.load(server.send(connection, "/api/cli/runs", request | idle))["run_id"]
        if cancel_after is not None:
            time.sleep(cancel_after)
            server.send(connection, f"{run}/cancel", {}).read()
        reason: str = json.load(server.send(connection, f"{run}?wait=true&brief=true"))["finish_reason"]
    require(reason == CHILDREN[name][2] or (reason == "cancelled" and cancel_after is not None), f"{name}: {reason}")
    return reason


def soak(lab: Lab) -> None:
    configure(lab)
    chance, reasons, marks = random.Random(1), Counter[str](), []
    thousand = [name for name, (count, _, _) in CHILDREN.items() for _ in range(count)]
    with serving(lab) as server, ThreadPoolExecutor(AT_ONCE) as pool:
        for _ in range(RUNS // len(thousand)):
            chance.shuffle(thousand)
            cancels = [chance.random() * 0.3 if chance.random() < 0.2 else None for _ in thousand]
            reasons.update(pool.map(lambda name, after: one_run(lab, server, name, after), thousand, cancels))
            time.sleep(1)
            marks.append((server.mebibytes("VmRSS"), len(list(Path(f"/proc/{server.pid}/fd").iterdir()))))
        private = [path for path in (lab.root / "state/live").glob("*/*") if path.is_dir()]
        require(not private and leaked_processes(lab) == 0, "a run left a process or a private file")
    (first, opened), (last, still_open) = marks[0], marks[-1]
    work = f"{reasons.total():,} runs of {len(CHILDREN)} misbehaving children, {reasons['cancelled']:,} cancelled"
    ours = f"nothing left; {still_open} descriptors, {last:.1f} MiB"
    report(work, ours, f"after the first 1,000: {opened} descriptors, {first:.1f} MiB", f"{last / first:.2f}x memory")


def kills(lab: Lab) -> None:
    chatter = lab.write("chatter", PRELUDE + f"(setsid sleep {SLEEP} &); while say more; do echo '{{}}'; done")
    lab.write("config.toml", f"[vendors.child]\nargv = ['sh', '{chatter}']\ndialect = 'claude'")
    chance, checked = random.Random(2), 0
    for _ in range(KILLS):
        with (lab.root / "seen").open("w+b") as seen:
            command = [TERRET, "run", "child", "Go.", "--output", "events"]
            with subprocess.Popen(command, env=lab.env, cwd=lab.work, stdout=seen) as terret:
                # Half fall within its start.
                time.sleep(chance.random() * chance.choice([0.012, 0.1]))
                terret.kill()
            seen.seek(0)
            shown = seen.read()
        runs = json.loads(lab.measure(TERRET, "runs", "--output", "json")[1])
        require(all(run["finish_reason"] == "interrupted" for run in runs), "a killed run was not closed")
        if shown:
            stored = lab.measure(TERRET, "logs", runs[0]["run_id"], "--output", "events")[1]
            require(stored.startswith(shown), "a reader saw an event that is not stored")
            checked += shown.count(b"\n")
    with closing(sqlite3.connect(lab.root / "state/store.sqlite")) as store:
        require(store.execute("PRAGMA integrity_check").fetchall() == [("ok",)], "the store is damaged")
    time.sleep(2)
    require(leaked_processes(lab) == 0, "a killed run left a process")
    ours = f"the store opened each time, with all {checked:,} events that were seen; nothing left"
    report(f"{KILLS} SIGKILLs of Terret at random moments", ours, "", "")


def main() -> None:
    for trial in (kills, soak):
        with new_lab() as lab:
            trial(lab)
