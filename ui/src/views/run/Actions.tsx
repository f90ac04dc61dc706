import type { ComponentChildren, JSX } from "preact";
import { api } from "../../api/client";
import type { Run, Vendor } from "../../api/types";
import { isSession } from "../../lib/format";
import type { Action } from "../../lib/hooks";
import { takeOver } from "./continuing";
import type { OpenRun } from "./useRun";

export function Apply({
  run,
  action,
  onApplied,
}: {
  run: Run;
  action: Action;
  onApplied: () => void;
}): JSX.Element | null {
  if (!run.changes?.files[0]) return null;
  const apply = () => action.perform(() => api.steer(run.run_id, "apply").then(onApplied));
  return (
    <button type="button" class="primary" disabled={run.changes.applied || action.isBusy} onClick={apply}>
      {run.changes.applied ? "Applied" : "Apply"}
    </button>
  );
}

interface Props {
  open: OpenRun;
  vendor?: Vendor;
  action: Action;
  reload: () => void;
}

export function Actions({ open, vendor, action, reload }: Props): JSX.Element {
  const { run, request, transcript } = open;
  // Another button may have taken its place by the second click of a double one.
  const button = (label: ComponentChildren, work: () => Promise<unknown>, tone?: string) => (
    <button
      type="button"
      class={tone}
      disabled={action.isBusy}
      onClick={(event) => event.detail < 2 && action.perform(work)}
    >
      {label}
    </button>
  );
  if (isSession(run)) {
    return (
      <a class="button" href={`/terminals/${run.run_id}`}>
        Open the terminal
      </a>
    );
  }
  const isLive = run.status !== "finished";
  const canTakeOver = run.vendor_session_id && vendor?.has_terminal && request.isolation?.kind !== "kubernetes";
  return (
    <div class="row">
      {canTakeOver &&
        button(
          <>
            Take over<span class="wide-only"> in a terminal</span>
          </>,
          () => takeOver(open),
        )}
      {isLive &&
        request.conversation &&
        transcript.isInTurn &&
        button("Interrupt", () => api.steer(run.run_id, "interrupt"))}
      {isLive && request.conversation && !transcript.isInTurn && button("Finish", () => api.steer(run.run_id, "close"))}
      {isLive && button("Cancel", () => api.steer(run.run_id, "cancel"), "danger")}
      {!isLive && (
        <a class="button" href={`/new?from=${run.run_id}`}>
          Run again
        </a>
      )}
      <Apply run={run} action={action} onApplied={reload} />
    </div>
  );
}
