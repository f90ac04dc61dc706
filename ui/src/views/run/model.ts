// Folds a run's events into the rows of its transcript and the spans of its timeline.

import type { EventOf, RunEvent } from "../../api/types";
import { cutPiece, PIECE } from "./pieces";

export interface Call {
  kind: "call";
  started: EventOf<"tool_call_started">;
  finished?: EventOf<"tool_call_finished">;
  /** It waits for an approval. */
  isAsking?: boolean;
  /** When its question was answered. The wait is not its own time. */
  answeredAt?: string;
  isOpen?: boolean;
}

export interface Reasoning {
  kind: "reasoning";
  text: string;
  isOpen?: boolean;
}

export type Row =
  Call | Reasoning | { kind: "reply"; text: string } | { kind: "message" | "note" | "warning"; text: string };

export type Phase = "starting" | "model" | "tools" | "approval" | "retry" | "check" | "idle";

export interface Span {
  phase: Phase;
  start: number;
  /** The row at which it begins. */
  row: number;
}

export class Transcript {
  /** The number of the last event that was read. */
  through = 0;
  readonly rows: Row[] = [];
  readonly spans: Span[] = [];
  readonly questions = new Map<string, EventOf<"approval_requested">>();
  /** Messages that wait for their turn. */
  readonly queued: string[] = [];
  isInTurn = false;
  private calls = new Map<string, Call>();
  private background: Phase = "starting";

  constructor(prompt: string) {
    if (prompt.trim()) this.beginTurn(prompt);
    this.background = "starting";
  }

  get phase(): Phase {
    return this.questions.size > 0 ? "approval" : this.calls.size > 0 ? "tools" : this.background;
  }

  add(event: RunEvent): void {
    const row = Math.max(0, this.rows.length - 1);
    this.apply(event);
    if (this.spans.at(-1)?.phase !== this.phase)
      this.spans.push({ phase: this.phase, start: Date.parse(event.at), row });
  }

  private apply(event: RunEvent): void {
    switch (event.kind) {
      case "assistant_text_delta":
        this.write("reply", event.text);
        return;
      case "reasoning_delta":
        this.write("reasoning", event.text);
        return;
      case "system_init":
        this.background = this.isInTurn ? "model" : "idle";
        return;
      case "tool_call_started": {
        const call: Call = { kind: "call", started: event };
        this.calls.set(event.tool_call_id, call);
        this.rows.push(call);
        this.background = "model";
        return;
      }
      case "tool_call_finished":
        this.amend(event.tool_call_id, { finished: event, isAsking: false });
        this.calls.delete(event.tool_call_id);
        return;
      case "approval_requested":
        this.questions.set(event.approval_id, event);
        this.amend(event.tool_call_id, { isAsking: true });
        return;
      case "approval_resolved":
        this.amend(this.questions.get(event.approval_id)?.tool_call_id, { isAsking: false, answeredAt: event.at });
        this.questions.delete(event.approval_id);
        return;
      case "api_retry":
        this.rows.push({ kind: "warning", text: `Retry ${event.attempt}: ${event.reason}` });
        this.background = "retry";
        return;
      case "note":
        this.rows.push({ kind: "note", text: event.message });
        if (event.message.startsWith("Verifying: ")) this.background = "check";
        if (event.message.startsWith("Verification ")) this.background = "model";
        return;
      case "message_queued":
        if (this.isInTurn) this.queued.push(event.text);
        else this.beginTurn(event.text);
        return;
      case "turn_finished":
        this.endTurn(event);
        return;
      case "run_finished":
        this.end();
    }
  }

  private end(): void {
    const last = this.rows.at(-1);
    const hadNoTurn = this.isInTurn && last?.kind === "message" && this.rows.length > 1;
    if (hadNoTurn) this.rows.pop();
    for (const text of [...(hadNoTurn ? [last.text] : []), ...this.queued.splice(0)]) {
      this.rows.push({ kind: "warning", text: `The run ended before this message had its turn:\n${text}` });
    }
    this.questions.clear();
    this.isInTurn = false;
  }

  private amend(id: string | undefined, changes: Partial<Call>): void {
    Object.assign(this.calls.get(id ?? "") ?? {}, changes);
  }

  private write(kind: "reply" | "reasoning", text: string): void {
    this.background = "model";
    const last = this.rows.at(-1);
    let row = last?.kind === kind ? last : { kind, text: "" };
    if (row !== last) this.rows.push(row);
    row.text += text;
    while (kind === "reply" && row.text.length > PIECE) {
      const [piece, rest] = cutPiece(row.text);
      row.text = piece;
      row = { kind, text: rest };
      this.rows.push(row);
    }
  }

  private beginTurn(text: string): void {
    this.rows.push({ kind: "message", text });
    [this.isInTurn, this.background] = [true, "model"];
  }

  private endTurn({ text, interrupted, error }: EventOf<"turn_finished">): void {
    // A run of one message says how it ended only once, at its end.
    const isOneOfMany = text !== null;
    if (isOneOfMany && (interrupted || error))
      this.rows.push({ kind: "warning", text: error?.message ?? "Interrupted." });
    [this.isInTurn, this.background] = [false, isOneOfMany ? "idle" : "starting"];
    const next = this.queued.shift();
    if (next !== undefined) this.beginTurn(next);
  }
}
