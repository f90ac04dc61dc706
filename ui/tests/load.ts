// Large inputs, for the tests and the benchmarks.

import type { World } from "./world";

/** Each step is four events: two pieces of text, and a call's start and end. */
export function longRun(world: World, events: number, outputBytes = 80): string {
  const step = (_, number: number) => [
    { is: "reasoning", text: `Thinking about step ${number}.` },
    { is: "text", text: `Step **${number}** looks at \`file-${number}.rs\`.` },
    {
      is: "call",
      id: `${number}`,
      name: "Read",
      input: { path: `file-${number}.rs` },
      output: "x".repeat(outputBytes),
    },
  ];
  return world.run(...world.replay(Array.from({ length: events / 4 }, step).flat()));
}

/** Copies of one real run, since making each would take minutes. They go back in time, `hours` apart. */
export function manyRuns(world: World, original: string, count: number, hours = 0): void {
  const script = `
import datetime, json, sqlite3, uuid
with sqlite3.connect("${world.env.TERRET_HOME}/store.sqlite") as store:
    store.row_factory = sqlite3.Row
    row = dict(store.execute("SELECT * FROM runs WHERE 'cli-run-' || id = '${original}'").fetchone())
    request = json.loads(store.execute("SELECT request FROM requests WHERE run = ?", [row["key"]]).fetchone()[0])
    for number in range(${count}):
        id, title, started = str(uuid.uuid4()), f"Task number {number}", row["started_ms"] - (${count} - number) * ${hours} * 3600_000
        time = datetime.datetime.fromtimestamp(started / 1000, datetime.UTC).isoformat()
        summary = json.loads(row["summary"]) | {"run_id": f"cli-run-{id}", "title": title, "started_at": time, "ended_at": time}
        copy = row | {"key": None, "id": id, "started_ms": started, "summary": json.dumps(summary)}
        key = store.execute(f"INSERT INTO runs VALUES ({', '.join('?' * len(copy))})", list(copy.values())).lastrowid
        store.execute("INSERT INTO requests VALUES (?, NULL, ?)", [key, json.dumps(request | {"prompt": title})])
`;
  world.sh(`python3 ${world.file("copy.py", script)}`);
}
