import type { JSX } from "preact";
import { api } from "../../api/client";
import type { Vendor } from "../../api/types";
import { Failure } from "../../components/States";
import { isSession } from "../../lib/format";
import { submitOnControlEnter, useAction, useDraft } from "../../lib/hooks";
import { followUp } from "./continuing";
import type { OpenRun } from "./useRun";

/** Sends a live run a message, or continues a finished one as a new run. */
export function Composer({ open, vendor }: { open: OpenRun; vendor?: Vendor }): JSX.Element | null {
  const { run } = open;
  const draft = `message ${run.run_id}`;
  const [text, setText] = useDraft(draft);
  const action = useAction();
  const isLive = run.status !== "finished";
  const canResume = vendor?.capabilities.includes("resume");
  const canGoOn = isLive ? canResume || vendor?.capabilities.includes("live") : canResume && run.vendor_session_id;
  if (!canGoOn || isSession(run)) return null;

  async function send(): Promise<void> {
    if (isLive) await api.message(run.run_id, text);
    else if (!(await followUp(open, text))) return;
    // More may have been typed meanwhile.
    const now = sessionStorage.getItem(draft) ?? "";
    setText(now.startsWith(text) ? now.slice(text.length) : now);
  }
  function submit(event: SubmitEvent): void {
    event.preventDefault();
    if (text.trim()) action.perform(send);
  }
  return (
    <form class="composer" onSubmit={submit}>
      <Failure error={action.error} />
      <textarea
        aria-label="Follow-up"
        placeholder={isLive ? "Send a follow-up" : "Continue in a new run"}
        rows={1}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={submitOnControlEnter}
      />
      <button type="submit" title="Ctrl+Enter" disabled={action.isBusy || !text.trim()}>
        Send
      </button>
    </form>
  );
}
