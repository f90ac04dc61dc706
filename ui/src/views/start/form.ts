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
}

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
  };
}

/** Whether every chosen vendor can. A field that one cannot honour is not shown, and not sent. */
export function allCan(form: Form, vendors: Vendor[], capability: Schemas["Capability"]): boolean {
  return vendors.every((vendor) => !form.vendors.includes(vendor.name) || vendor.capabilities.includes(capability));
}

/** `earlier` is a request that is run again. What the form has no field for is kept from it. */
export function toRequest(form: Form, vendors: Vendor[], earlier: RunRequest): RunRequest {
  const can = (capability: Schemas["Capability"]) => allCan(form, vendors, capability);
  const [isHeadless, isSingle] = [form.kind !== "terminal", form.kind !== "compare"];
  const kept = earlier.isolation?.kind === form.isolation ? earlier.isolation : { kind: form.isolation };
  const hasImage = ["docker", "kubernetes"].includes(form.isolation);
  const verify = (isHeadless && form.verify.trim()) || undefined;
  return {
    ...earlier,
    vendor: isSingle ? form.vendors[0] : undefined,
    prompt: form.prompt,
    workdir: form.workdir.trim(),
    model: (isSingle && can("model") && form.model.trim()) || undefined,
    access: can("access") ? (form.access as Schemas["Access"]) : undefined,
    // A comma inside a pattern's brackets is part of it.
    allow: can("allow") ? (form.allow.match(/[^,\s](?:\([^)]*\)|[^,])*/g) ?? []) : [],
    isolation: (hasImage ? { ...kept, image: form["isolation.image"].trim() || null } : kept) as Schemas["Isolation"],
    budget: {
      ...earlier.budget,
      wall_clock: whole(form["budget.wall_clock"], 60),
      max_tokens: isHeadless ? whole(form["budget.max_tokens"], 1) : undefined,
      max_money_micro_usd: isHeadless ? whole(form["budget.max_money_micro_usd"], 1e6) : undefined,
    },
    approvals: isHeadless && can("ask") && form.approvals ? "ask" : "deny",
    worktree: isHeadless && form.worktree,
    conversation: form.kind === "run" && can("resume") && form.conversation,
    verify,
    max_attempts: verify ? earlier.max_attempts : undefined,
    rehearse: form.rehearse.trim() || undefined,
    // The server filled this in from `resume`.
    resume_session: earlier.resume ? undefined : earlier.resume_session,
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
