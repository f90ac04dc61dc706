import type { ComponentChildren, JSX } from "preact";
import { Problem } from "../api/client";
import { printable } from "../lib/format";
import type { Loaded } from "../lib/hooks";

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): JSX.Element {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

/** Terret's messages put commands and names in backticks. */
function withCode(message: string): ComponentChildren {
  return printable(message)
    .split("`")
    .map((part, index) => (index % 2 ? <code key={part}>{part}</code> : part));
}

/** With an `id` it stands at its field, and need not name that. */
export function Failure({ error, id }: { error?: Error; id?: string }): JSX.Element | null {
  if (!error) return null;
  const { hint, field } = error instanceof Problem ? error.detail : {};
  const message = id && field ? error.message.replace(`${field}: `, "") : error.message;
  return (
    <p class="failure" role="alert" id={id}>
      {withCode(hint ? `${message}; ${hint}` : message)}
    </p>
  );
}

/** Stands in for a view whose data has not come. */
export function Waiting({ on, what }: { on: Loaded<unknown>; what: string }): JSX.Element {
  if (!on.error) {
    return (
      <p class="empty loading" role="status">
        Loading {what}…
      </p>
    );
  }
  if (on.error instanceof Problem && on.error.status === 404) {
    return (
      <Empty title={`Cannot find ${what}`}>
        <p>
          It may have been pruned. <a href="/">See all runs</a>.
        </p>
      </Empty>
    );
  }
  return (
    <Empty title={`Cannot load ${what}`}>
      <Failure error={on.error} />
      <button type="button" onClick={on.reload}>
        Try again
      </button>
    </Empty>
  );
}
