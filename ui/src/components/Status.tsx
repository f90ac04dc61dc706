import type { JSX } from "preact";
import type { Run } from "../api/types";

type Tone = "good" | "bad" | "warn" | "live" | "quiet" | "asks";

/** By the values of the server's `status` filter. */
export const STATES = {
  queued: ["Queued", "quiet"],
  running: ["Running", "live"],
  finished: ["Finished", "quiet"],
  completed: ["Completed", "good"],
  process_error: ["Failed", "bad"],
  stream_error: ["Bad output", "bad"],
  budget_exhausted: ["Out of budget", "warn"],
  cancelled: ["Cancelled", "quiet"],
  interrupted: ["Interrupted", "warn"],
} as const satisfies Record<Run["status"] | NonNullable<Run["finish_reason"]>, [string, Tone]>;

export const isAsking = (run: Run): boolean => run.pending_approvals.length > 0;

export function Badge({ tone, label }: { tone: Tone; label: string }): JSX.Element {
  return <span class={`badge ${tone}`}>{label}</span>;
}

export function Status({ run }: { run: Run }): JSX.Element {
  const [label, tone] = isAsking(run) ? (["Needs approval", "asks"] as const) : STATES[run.finish_reason ?? run.status];
  return <Badge tone={tone} label={label} />;
}
