import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import { api } from "../../api/client";
import { Diff } from "../../components/Diff";
import { Failure, Waiting } from "../../components/States";
import { Badge, Status } from "../../components/Status";
import { type Scroller, VirtualList } from "../../components/VirtualList";
import { titleOf, vendorName } from "../../lib/format";
import { useAction, useLoad, useNow } from "../../lib/hooks";
import { Actions } from "./Actions";
import { Composer } from "./Composer";
import { Facts } from "./Facts";
import { Question } from "./Question";
import { Activity, Outcome, TranscriptRow } from "./Rows";
import { Timeline } from "./Timeline";
import { type OpenRun, useRun } from "./useRun";

export function RunView({ id, tab }: { id: string; tab: string | null }): JSX.Element {
  const loaded = useRun(id);
  const vendors = useLoad("vendors", api.vendors).data?.vendors;
  const action = useAction();
  const now = useNow(loaded.data?.run.status === "running");
  if (!loaded.data) return <Waiting on={loaded} what="this run" />;
  const open = loaded.data;
  const { run, transcript } = open;
  const vendor = vendors?.find(({ name }) => name === vendorName(run.vendor));
  const shown = (tab === "changes" && run.changes) || tab === "details" ? tab : "transcript";
  const [question, ...others] = open.isRead ? transcript.questions.values() : [];
  const isIdle = run.status === "running" && transcript.phase === "idle" && open.isRead;
  const link = (name: string) => ({
    href: `?tab=${name}`,
    "aria-current": shown === name ? ("page" as const) : undefined,
  });
  return (
    <div class={`page run shows-${shown}`}>
      <div class="bar">
        <div class="heading">
          <h1>{titleOf(run)}</h1>
          <p class="row quiet">
            {isIdle ? <Badge tone="live" label="Waiting for a message" /> : <Status run={run} />}
            {[vendor?.title ?? vendorName(run.vendor), run.model].filter(Boolean).join(" · ")}
          </p>
        </div>
        <Actions open={open} vendor={vendor} action={action} reload={loaded.reload} />
      </div>
      <Failure error={action.error ?? loaded.error} />
      <div class="panel">
        <nav class="tabs" aria-label="Parts of the run">
          <a {...link("transcript")}>Transcript</a>
          {run.changes && (
            <a {...link("changes")}>
              Changes <ins>+{run.changes.lines_added}</ins> <del>−{run.changes.lines_removed}</del>
            </a>
          )}
          <a {...link("details")} class="narrow-only">
            Details
          </a>
        </nav>
        <div class="split">
          <div class="main">
            {shown === "changes" ? <Diff run={run.run_id} /> : <Course open={open} now={now} />}
            {question && <Question key={question.approval_id} question={question} others={others.length} now={now} />}
            <Composer open={open} vendor={vendor} />
          </div>
          <Facts open={open} now={now} />
        </div>
      </div>
    </div>
  );
}

function Course({ open: { run, transcript, isRead }, now }: { open: OpenRun; now: number }): JSX.Element {
  const scroller = useRef<Scroller>(null);
  const { rows, spans, queued, phase } = transcript;
  const isLive = run.status !== "finished";
  function row(index: number): JSX.Element {
    if (rows[index]) return <TranscriptRow row={rows[index]} now={now} workdir={run.workdir} />;
    if (!isRead) return <p class="activity">Loading…</p>;
    return isLive ? (
      <Activity phase={run.status === "queued" ? undefined : phase} queued={queued} />
    ) : (
      <Outcome run={run} />
    );
  }
  const end = run.ended_at ? Date.parse(run.ended_at) : now;
  return (
    <>
      <Timeline spans={isRead ? spans : []} end={end} onPick={(index) => scroller.current?.show(index)} />
      <VirtualList
        class="transcript"
        label="Transcript"
        count={rows.length + 1}
        estimate={48}
        row={row}
        follows={isLive || undefined}
        scroller={scroller}
      />
    </>
  );
}
