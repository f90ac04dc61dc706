import type { JSX } from "preact";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { Empty, Waiting } from "../../components/States";
import { Badge } from "../../components/Status";
import { cost, moment, titleOf, tokenCount } from "../../lib/format";
import { useLoad } from "../../lib/hooks";

type Batch = Schemas["BatchSummary"];

const NEW = "/new?kind=compare";

export function Progress({ batch: { tasks, runs, live, completed } }: { batch: Batch }): JSX.Element {
  const tone = live > 0 ? "live" : completed >= tasks ? "good" : "warn";
  const unstarted = live === 0 && runs < tasks ? `, ${(tasks - runs).toLocaleString()} not started` : "";
  return (
    <Badge
      tone={tone}
      label={`${completed.toLocaleString()} of ${Math.max(tasks, completed).toLocaleString()} completed${unstarted}`}
    />
  );
}

export function BatchList(): JSX.Element {
  const loaded = useLoad("batches", api.batches, { concerns: (run) => Boolean(run.batch_id), pace: 1000 });
  const batches = loaded.data?.batches;
  return (
    <div class="page scrolls">
      <div class="bar">
        <h1>Batches and comparisons</h1>
        <a class="button" href={NEW}>
          New comparison
        </a>
      </div>
      {!batches ? (
        <Waiting on={loaded} what="the batches" />
      ) : batches.length === 0 ? (
        <Empty title="No batches yet">
          <p>
            <a href={NEW}>Give one task to several agents</a>, or run a file of tasks with <code>terret batch</code>.
          </p>
        </Empty>
      ) : (
        <table class="panel figures">
          <thead>
            <tr>
              <th>First prompt</th>
              <th class="wide-only">Kind</th>
              <th>Runs</th>
              <th class="wide-only">Started</th>
              <th class="number wide-only">Tokens</th>
              <th class="number">Cost</th>
            </tr>
          </thead>
          <tbody>
            {batches.map((batch) => (
              <tr key={batch.batch_id}>
                <td>
                  <a href={`/batches/${batch.batch_id}`}>{titleOf(batch)}</a>
                </td>
                <td class="wide-only">{batch.is_comparison ? "Comparison" : "Batch"}</td>
                <td>
                  <Progress batch={batch} />
                </td>
                <td class="wide-only">{moment(batch.started_at)}</td>
                <td class="number wide-only">{tokenCount(batch.usage)}</td>
                <td class="number">{cost(batch)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </div>
  );
}
