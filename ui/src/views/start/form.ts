// Between the fields of the form and a request.

import type { RunRequest, Schemas, Vendor } from "../../api/types";
import { vendorName } from "../../lib/format";

export type Kind = "run" | "compare" | "terminal";

/** Keyed by the names that the server's refusals give. */
export interface Form {
  kind: Kind;
  vendors: string[];
  prompt: string;
  workdir: string;
  model: string;
  access: string;
  allow: string;
  isolation: string;
  "isolation.image": string;
  "budget.wall_clock": string;
  "budget.max_tokens": string;
  "budget.max_money_micro_usd": string;
  approvals: boolean;
  worktree: boolean;
  conversation: boolean;
  verify: string;
  rehearse: string;
  /** Settings of an earlier run that are not to be kept. */
  dropped: string[];
}

type Optional =
  "model" | "access" | "allow" | "tokens" | "money" | "verify" | "approvals" | "worktree" | "conversation";

const scaled = (value: number | null | undefined, by: number): string => (value ? `${value / by}` : "");
const whole = (text: string, by: number): number | undefined => (text ? Math.round(Number(text) * by) : undefined);

export function toForm(kind: Kind, request: RunRequest): Form {
  const { isolation, budget = {} } = request;
  return {
    kind,
    vendors: request.vendor ? [vendorName(request.vendor)] : [],
    prompt: request.prompt ?? "",
    workdir: request.workdir ?? "",
    model: request.model ?? "",
    access: request.access ?? "edit",
    allow: request.allow?.join(", ") ?? "",
    isolation: isolation?.kind ?? "local",
    "isolation.image": (isolation && "image" in isolation && isolation.image) || "",
    "budget.wall_clock": scaled(budget.wall_clock, 60),
    "budget.max_tokens": scaled(budget.max_tokens, 1),
    "budget.max_money_micro_usd": scaled(budget.max_money_micro_usd, 1e6),
    approvals: request.approvals === "ask",
    worktree: request.worktree ?? false,
    conversation: request.conversation ?? false,
    verify: request.verify ?? "",
    rehearse: request.rehearse ?? "",
    dropped: [],
  };
}

/**
 * The fields that not every start has. One that narrows what the agent may do stays while it has a value, so that the
 * server refuses it in plain sight.
 */
export function shownFields(form: Form, vendors: Vendor[]): Record<Optional, boolean> {
  const chosen = vendors.filter((vendor) => form.vendors.includes(vendor.name));
  const can = (capability: Schemas["Capability"]) => chosen.every((vendor) => vendor.capabilities.includes(capability));
  const [isHeadless, isRun] = [form.kind !== "terminal", form.kind === "run"];
  return {
    model: (form.kind !== "compare" && can("model")) || form.model !== "",
    access: can("access") || form.access === "read_only",
    allow: can("allow"),
    tokens: isHeadless || form["budget.max_tokens"] !== "",
    money: isHeadless || form["budget.max_money_micro_usd"] !== "",
    verify: isHeadless || form.verify !== "",
    approvals: isHeadless && can("ask"),
    worktree: isRun || (!isHeadless && form.worktree),
    conversation: isRun && can("resume"),
  };
}

/** What a request has beyond the form's fields. To run it again is to start a new conversation. */
export function furtherSettings(request: RunRequest): Record<string, unknown> {
  const own = [...Object.keys(toForm("run", {})), "vendor", "budget", "mode", "resume", "resume_session", "metadata"];
  const all = Object.entries({ ...request, max_turns: request.budget?.max_turns });
  return Object.fromEntries(all.filter(([name, value]) => value != null && !own.includes(name)));
}

/** `earlier` is a request that is run again. */
export function toRequest(form: Form, vendors: Vendor[], earlier: RunRequest): RunRequest {
  const shown = shownFields(form, vendors);
  const further = Object.entries(furtherSettings(earlier)).filter(([name]) => !form.dropped.includes(name));
  const { max_turns, ...kept } = Object.fromEntries(further) as RunRequest & { max_turns?: number };
  const isolation = earlier.isolation?.kind === form.isolation ? earlier.isolation : { kind: form.isolation };
  const hasImage = ["docker", "kubernetes"].includes(form.isolation);
  return {
    ...kept,
    vendor: form.kind === "compare" ? undefined : form.vendors[0],
    prompt: form.prompt,
    workdir: form.workdir.trim(),
    model: form.model.trim() || undefined,
    access: shown.access ? (form.access as Schemas["Access"]) : undefined,
    // A comma inside a pattern's brackets is part of it.
    allow: shown.allow ? (form.allow.match(/[^,\s](?:\([^)]*\)|[^,])*/g) ?? []) : [],
    isolation: (hasImage
      ? { ...isolation, image: form["isolation.image"].trim() || null }
      : isolation) as Schemas["Isolation"],
    budget: {
      max_turns,
      wall_clock: whole(form["budget.wall_clock"], 60),
      max_tokens: whole(form["budget.max_tokens"], 1),
      max_money_micro_usd: whole(form["budget.max_money_micro_usd"], 1e6),
    },
    approvals: shown.approvals && form.approvals ? "ask" : "deny",
    worktree: form.worktree || form.kind === "compare",
    conversation: shown.conversation && form.conversation,
    verify: form.verify.trim() || undefined,
    rehearse: form.rehearse.trim() || undefined,
  };
}

/** The field that a refusal is about, if the form has it. */
export function fieldOf(refused: string, form: Form): keyof Form | undefined {
  const name = refused.replace(/^(tasks\[\d+\]|request)\./, "");
  if (["vendor", "contenders"].includes(name)) return "vendors";
  // A file's faults are reported under its path.
  if (form.rehearse.trim() && name.startsWith(form.rehearse.trim())) return "rehearse";
  return [name, name.split(".")[0]].find((part) => part && Object.hasOwn(form, part)) as keyof Form | undefined;
}
