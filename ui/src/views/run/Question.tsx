import type { JSX } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { api } from "../../api/client";
import type { EventOf, Schemas } from "../../api/types";
import { Failure } from "../../components/States";
import { duration, printable } from "../../lib/format";
import { useAction } from "../../lib/hooks";
import { Value } from "./Value";

/** A click that was meant for the question before must not allow this one. */
const READING_TIME = 600;

interface Props {
  question: EventOf<"approval_requested">;
  others: number;
  now: number;
}

export function Question({ question, others, now }: Props): JSX.Element {
  const [reason, setReason] = useState("");
  const [isNew, setNew] = useState(true);
  const [hasMore, setHasMore] = useState(false);
  const asked = useRef<HTMLElement>(null);
  const action = useAction();
  const name = printable(question.name);
  useEffect(() => {
    const timer = setTimeout(() => setNew(false), READING_TIME);
    return () => clearTimeout(timer);
  }, []);
  function measure(): void {
    const { scrollHeight = 0, scrollTop = 0, clientHeight = 0 } = asked.current ?? {};
    setHasMore(scrollHeight - scrollTop - clientHeight > 12);
  }
  useLayoutEffect(measure);

  function answer(decision: Schemas["Decision"]): void {
    // The buttons are about to go, and from there Tab leads to those of the next question.
    document.querySelector<HTMLElement>(".virtual > section")?.focus();
    const given = { decision, reason: (decision === "deny" && reason.trim()) || null };
    action.perform(() => api.answer(question.run_id, question.approval_id, given));
  }
  function deny(event: SubmitEvent): void {
    event.preventDefault();
    answer("deny");
  }
  return (
    <section class="question" aria-label="Approval">
      <p class="row">
        <strong role="alert">Allow {name}?</strong>
        <span class="quiet">
          Denied in {duration(Date.parse(question.deadline) - now)} if nobody answers
          {others > 0 && `. ${others} more after this`}
        </span>
        {hasMore && <strong class="danger">Scroll down: there is more</strong>}
      </p>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <section class="asked" aria-label="What it wants to do" tabIndex={0} ref={asked} onScroll={measure}>
        <Value value={question.input} isWhole />
      </section>
      <form class="row" onSubmit={deny}>
        <button type="button" class="primary" disabled={isNew || action.isBusy} onClick={() => answer("allow")}>
          Allow
        </button>
        <button type="button" disabled={isNew || action.isBusy} onClick={() => answer("allow_for_run")}>
          Allow {name} for this run
        </button>
        <input
          aria-label="Reason for denying"
          placeholder="Why not? (optional)"
          value={reason}
          onInput={(event) => setReason(event.currentTarget.value)}
        />
        <button type="submit" class="danger" disabled={action.isBusy}>
          Deny
        </button>
      </form>
      <Failure error={action.error} />
    </section>
  );
}
