import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Run } from "../../api/types";
import { Markdown } from "../../components/Markdown";
import { Badge, Status } from "../../components/Status";
import { duration, elapsed, plural, printable } from "../../lib/format";
import type { Call, Phase, Reasoning, Row } from "./model";
import { PHASES } from "./Timeline";
import { gist, Text, Value } from "./Value";

export function TranscriptRow({ row, now, workdir }: { row: Row; now: number; workdir: string }): JSX.Element {
  switch (row.kind) {
    case "reply":
      return <Markdown text={row.text} />;
    case "reasoning":
      return <Fold row={row} summary="Reasoning" body={() => <Text text={row.text} />} />;
    case "call":
      return <CallCard call={row} now={now} workdir={workdir} />;
    default:
      return (
        <div class={row.kind}>
          <Text text={row.text} />
        </div>
      );
  }
}

/** The row remembers that it is open, since the list forgets rows that are out of sight. */
function Fold({
  row,
  summary,
  body,
}: {
  row: Call | Reasoning;
  summary: ComponentChildren;
  body: () => ComponentChildren;
}): JSX.Element {
  const [, setOpen] = useState(row.isOpen);
  function toggle({ currentTarget }: { currentTarget: HTMLDetailsElement }): void {
    row.isOpen = currentTarget.open;
    setOpen(row.isOpen);
  }
  return (
    <details class={row.kind} open={row.isOpen} onToggle={toggle}>
      <summary>{summary}</summary>
      {row.isOpen && <div class="body">{body()}</div>}
    </details>
  );
}

function CallCard({ call, now, workdir }: { call: Call; now: number; workdir: string }): JSX.Element {
  const { started, finished, isAsking, answeredAt = started.at } = call;
  const summary = (
    <>
      <strong>{printable(started.name)}</strong>
      <code>{gist(started.input, workdir)}</code>
      {!finished && <Badge tone={isAsking ? "asks" : "live"} label={isAsking ? "Asks" : "Running"} />}
      {finished?.error != null && (
        <Badge tone={finished.denied ? "warn" : "bad"} label={finished.denied ? "Denied" : "Failed"} />
      )}
      <span class="number">{duration((finished ? Date.parse(finished.at) : now) - Date.parse(answeredAt))}</span>
    </>
  );
  const body = () => (
    <>
      <p class="label">Input</p>
      <Value value={started.input} />
      {finished?.output != null && <p class="label">Output</p>}
      {finished?.output != null && <Value value={finished.output} />}
      {finished?.error && <Text text={finished.error} tone="removed" />}
    </>
  );
  return <Fold row={call} summary={summary} body={body} />;
}

/** The last row of a live run. */
export function Activity({ phase, queued }: { phase?: Phase; queued: string[] }): JSX.Element {
  return (
    <>
      <p class="activity">{phase ? PHASES[phase].now : "Waiting for a free slot"}…</p>
      {queued.map((text) => (
        <div key={text} class="message is-queued">
          <p class="label">Queued</p>
          <Text text={text} />
        </div>
      ))}
    </>
  );
}

/** The last row of a finished run. */
export function Outcome({ run }: { run: Run }): JSX.Element {
  const { error, verification, denied_tools: denied, structured_output: answer, changes } = run;
  return (
    <div class="outcome">
      <p class="row">
        <Status run={run} />
        <span>after {duration(elapsed(run, 0))}</span>
        {verification && (
          <Badge
            tone={verification.passed ? "good" : "bad"}
            label={verification.passed ? "Check passed" : "Check failed"}
          />
        )}
        {denied.length > 0 && <Badge tone="warn" label={`${plural(denied.length, "call")} denied`} />}
        {changes?.files[0] && <a href="?tab=changes">{plural(changes.files.length, "file")} changed</a>}
      </p>
      {error && <Text text={error.message} tone="removed" />}
      {answer !== undefined && <Text text={JSON.stringify(answer, null, 2)} />}
    </div>
  );
}
