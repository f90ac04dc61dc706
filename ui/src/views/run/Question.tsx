import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { api } from "../../api/client";
import type { EventOf, Schemas } from "../../api/types";
import { Failure } from "../../components/States";
import { duration, printable } from "../../lib/format";
import { useAction } from "../../lib/hooks";
import { Value } from "./Value";

export function Question({
  question,
  others,
  now,
}: {
  question: EventOf<"approval_requested">;
  others: number;
  now: number;
}): JSX.Element {
  const [reason, setReason] = useState("");
  const action = useAction();
  const name = printable(question.name);
  const button = (label: string, decision: Schemas["Decision"], tone?: string) => {
    const answer = { decision, reason: (decision === "deny" && reason.trim()) || null };
    const send = () => action.perform(() => api.answer(question.run_id, question.approval_id, answer));
    // The second click of a double one would answer the next question, unread.
    return (
      <button type="button" class={tone} disabled={action.isBusy} onClick={(event) => event.detail < 2 && send()}>
        {label}
      </button>
    );
  };
  return (
    <section class="question" aria-label="Approval">
      <p class="row">
        <strong role="alert">Allow {name}?</strong>
        <span class="quiet">
          Denied in {duration(Date.parse(question.deadline) - now)} if nobody answers
          {others > 0 && `. ${others} more after this`}
        </span>
      </p>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <section class="asked" aria-label="What it wants to do" tabIndex={0}>
        <Value value={question.input} isWhole />
      </section>
      <div class="row">
        {button("Allow", "allow", "primary")}
        {button(`Allow ${name} for this run`, "allow_for_run")}
        <input
          aria-label="Reason for denying"
          placeholder="Why not? (optional)"
          value={reason}
          onInput={(event) => setReason(event.currentTarget.value)}
        />
        {button("Deny", "deny", "danger")}
      </div>
      <Failure error={action.error} />
    </section>
  );
}
