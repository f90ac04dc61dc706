import type { JSX } from "preact";
import type { Run } from "../../api/types";
import { isAsking, Status } from "../../components/Status";
import { VirtualList } from "../../components/VirtualList";
import { cost, duration, elapsed, moment, titleOf, tokenCount, vendorName } from "../../lib/format";
import { useNow } from "../../lib/hooks";

export function RunTable({ runs, onEnd }: { runs: Run[]; onEnd?: () => void }): JSX.Element {
  const now = useNow(runs.some((run) => run.status === "running"));
  const row = (index: number) => {
    const run = runs[index] as Run;
    return (
      <a class={`run-row ${isAsking(run) ? "is-asking" : ""}`} href={`/runs/${run.run_id}`}>
        <span class="status">
          <Status run={run} />
        </span>
        <span class="title">{titleOf(run)}</span>
        <span class="vendor">{vendorName(run.vendor)}</span>
        <span class="model">{run.model ?? "–"}</span>
        <span class="started">{moment(run.started_at)}</span>
        <span class="number time">{run.status === "queued" ? "–" : duration(elapsed(run, now))}</span>
        <span class="number tokens">{tokenCount(run.usage)}</span>
        <span class="number cost">{cost(run)}</span>
      </a>
    );
  };
  return (
    <div class="panel run-table">
      <div class="run-row heads" aria-hidden="true">
        <span>Status</span>
        <span>Prompt</span>
        <span>Vendor</span>
        <span class="model">Model</span>
        <span>Started</span>
        <span class="number">Time</span>
        <span class="number">Tokens</span>
        <span class="number">Cost</span>
      </div>
      <VirtualList
        label="Runs"
        count={runs.length}
        estimate={41}
        row={row}
        onEnd={onEnd}
        keys={runs.map((run) => run.run_id)}
      />
    </div>
  );
}
