import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { api } from "../../api/client";
import type { Run } from "../../api/types";
import { Diff } from "../../components/Diff";
import { Markdown } from "../../components/Markdown";
import { Empty, Failure, Waiting } from "../../components/States";
import { Badge, Status } from "../../components/Status";
import { cost, duration, elapsed, plural, printable, titleOf, tokenCount, vendorName } from "../../lib/format";
import { useAction, useLoad, useNow } from "../../lib/hooks";
import { Apply } from "../run/Actions";
import { cutPiece, PIECE } from "../run/pieces";
import { RunTable } from "../runs/RunTable";
import { useRuns } from "../runs/useRuns";
import { Progress } from "./BatchList";

/** More runs than this are only listed. */
const MOST_COLUMNS = 12;

const contenderOf = ({ metadata: { contender } }: Run): string =>
  typeof contender === "string" ? printable(contender) : "";

export function BatchView({ id }: { id: string }): JSX.Element {
  const live = { concerns: (run: Run) => run.batch_id === id, pace: 1000 };
  const runs = useRuns({ batch: id });
  const summary = useLoad(id, api.batches, live).data?.batches.find((batch) => batch.batch_id === id);
  // Only the process that started a batch knows its state, and can cancel it.
  const state = useLoad(id, () => (summary?.live === 0 ? Promise.resolve(undefined) : api.batch(id)), live).data;
  const [wantsList, setWantsList] = useState(false);
  const action = useAction();
  if (!runs.data) return <Waiting on={runs} what="this batch" />;
  // Contenders start at once, in no fixed order.
  const inOrder = runs.data.toReversed().sort((one, other) => contenderOf(one).localeCompare(contenderOf(other)));
  const first = inOrder[0];
  if (!first) {
    return (
      <Empty title="This batch has no runs">
        <p>
          They may be about to start, or have been pruned. <a href="/batches">See all batches</a>.
        </p>
      </Empty>
    );
  }
  const fits = Math.max(inOrder.length, summary?.tasks ?? 0) <= MOST_COLUMNS;
  return (
    <div class="page">
      <div class="bar">
        <div class="heading">
          <h1>{summary?.is_comparison ? titleOf(first) : "Batch"}</h1>
          {summary && (
            <p class="row quiet">
              <Progress batch={summary} />
              {tokenCount(summary.usage)} tokens{summary.usage.cost_usd !== null && ` · ${cost(summary)}`}
            </p>
          )}
        </div>
        {fits && (
          <button type="button" onClick={() => setWantsList(!wantsList)}>
            {wantsList ? "Show side by side" : "Show as a list"}
          </button>
        )}
        {state && !state.finished && inOrder.some((run) => run.status !== "finished") && (
          <button
            type="button"
            class="danger"
            disabled={action.isBusy}
            onClick={() => action.perform(() => api.cancelBatch(id))}
          >
            Cancel all
          </button>
        )}
      </div>
      <Failure error={action.error ?? (state?.stopped ? new Error(state.stopped.message) : undefined)} />
      {fits && !wantsList ? (
        <div class="contenders">
          {inOrder.map((run) => (
            <Contender key={run.run_id} listed={run} />
          ))}
        </div>
      ) : (
        <RunTable runs={runs.data} onEnd={runs.loadMore} />
      )}
    </div>
  );
}

function Contender({ listed }: { listed: Run }): JSX.Element {
  const id = listed.run_id;
  // A listing has no final text.
  const whole = useLoad(`${id} ${listed.status}`, () => api.run(id));
  const run = (listed.status === "finished" && whole.data) || listed;
  const now = useNow(run.status === "running");
  const action = useAction();
  const { changes, verification, error, final_text: reply } = run;
  const name = contenderOf(run) || titleOf(run);
  const figures = [
    ["Time", duration(elapsed(run, now))],
    ["Tokens", tokenCount(run.usage)],
    ["Cost", cost(run)],
    ["Lines", changes ? `+${changes.lines_added} −${changes.lines_removed}` : "–"],
  ];
  return (
    <article class="panel">
      <div class="about">
        <div class="bar">
          <h2>
            <a href={`/runs/${id}`}>{name}</a>
          </h2>
          <Apply run={run} action={action} onApplied={whole.reload} />
        </div>
        <p class="row quiet">
          <Status run={run} />
          {verification && (
            <Badge
              tone={verification.passed ? "good" : "bad"}
              label={verification.passed ? "Check passed" : "Check failed"}
            />
          )}
          {run.denied_tools.length > 0 && (
            <Badge tone="warn" label={`${plural(run.denied_tools.length, "call")} denied`} />
          )}
          {run.model ?? vendorName(run.vendor)}
        </p>
        <dl>
          {figures.map(([label, value]) => (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{value}</dd>
            </div>
          ))}
        </dl>
        <Failure error={action.error} />
      </div>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <section class="reply" aria-label={`Reply of ${id}`} tabIndex={0}>
        {error && <pre class="removed">{printable(error.message)}</pre>}
        <Markdown text={reply.length > PIECE ? `${cutPiece(reply)[0]}…` : reply} />
        {run.status !== "finished" && <p class="activity">Its reply comes when it ends…</p>}
      </section>
      {changes && <Diff run={id} label={`Patch of ${id}`} />}
    </article>
  );
}
