import type { ComponentChildren, JSX } from "preact";
import { download } from "../../api/client";
import { Failure } from "../../components/States";
import {
  cost,
  count,
  dollars,
  duration,
  elapsed,
  moment,
  printable,
  shortId,
  tokenCount,
  tokens,
} from "../../lib/format";
import { useAction } from "../../lib/hooks";
import type { OpenRun } from "./useRun";

interface MeterProps {
  label: string;
  shown: string;
  used: number;
  limit?: number | null;
  format: (amount: number) => string;
}

function Meter({ label, shown, used, limit, format }: MeterProps): JSX.Element {
  return (
    <div class="meter">
      <span>{label}</span>
      <span>
        <b>{shown}</b>
        {limit ? ` of ${format(limit)}` : ""}
      </span>
      {limit ? (
        <progress
          aria-label={`${label} against the budget`}
          class={used >= 0.9 * limit ? "is-high" : ""}
          max={limit}
          value={used}
        />
      ) : null}
    </div>
  );
}

function List({ facts }: { facts: [string, ComponentChildren][] }): JSX.Element {
  const known = facts.filter(([, value]) => value);
  return (
    <dl class="facts">
      {known.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{typeof value === "string" ? printable(value) : value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Facts({ open: { run, request, transcript }, now }: { open: OpenRun; now: number }): JSX.Element {
  const saving = useAction();
  const { usage, run_id: id } = run;
  const {
    wall_clock: seconds,
    max_tokens: maxTokens,
    max_money_micro_usd: money,
    max_turns: maxTurns,
  } = request.budget ?? {};
  // The time limit does not count the wait in the queue.
  const time = run.status === "queued" ? 0 : elapsed(run, now);
  const amount = (number: number) => number > 0 && number.toLocaleString();
  return (
    <aside aria-label="Usage and details">
      <h2>Usage</h2>
      <Meter label="Time" shown={duration(time)} used={time} limit={seconds && 1000 * seconds} format={duration} />
      <Meter label="Tokens" shown={tokenCount(usage)} used={tokens(usage)} limit={maxTokens} format={count} />
      <Meter label="Cost" shown={cost(run)} used={usage.cost_usd ?? 0} limit={money && money / 1e6} format={dollars} />
      <List
        facts={[
          ["Input", amount(usage.input_tokens)],
          ["Output", amount(usage.output_tokens)],
          ["Cache read", amount(usage.cache_read_tokens)],
          ["Cache write", amount(usage.cache_write_tokens)],
          ["Call limit", maxTurns],
        ]}
      />
      <h2>Details</h2>
      <List
        facts={[
          ["Run", shortId(id)],
          ["Started", moment(run.started_at)],
          ["Directory", request.workdir],
          ["Worktree", request.worktree && "yes"],
          ["Access", request.access?.replace("_", " ")],
          ["Allowed", request.allow?.join(", ")],
          ["Isolation", request.isolation?.kind ?? "local"],
          ["Check", request.verify],
          ["CLI version", run.vendor_version],
          ["Paid by", !run.rehearsed && run.paid_by],
          ["Continues", request.resume && <a href={`/runs/${request.resume}`}>{shortId(request.resume)}</a>],
          ["Batch", run.batch_id && <a href={`/batches/${run.batch_id}`}>{shortId(run.batch_id)}</a>],
          ["Events", amount(transcript.through)],
        ]}
      />
      {run.changes && (
        <button
          type="button"
          onClick={() => saving.perform(() => download(`/runs/${id}/diff`, `${shortId(id)}.patch`))}
        >
          Download the patch
        </button>
      )}
      <Failure error={saving.error} />
    </aside>
  );
}
