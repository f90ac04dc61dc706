import { refusedToken, token } from "./token";
import type { Run, RunRequest, Schemas } from "./types";

export class Problem extends Error {
  constructor(
    readonly status: number,
    readonly detail: Schemas["Problem"],
  ) {
    super(detail.error);
  }
}

export async function send(method: string, path: string, body?: unknown, signal?: AbortSignal): Promise<Response> {
  const used = token.value;
  const headers = { Authorization: `Bearer ${used}`, "Content-Type": "application/json" };
  const response = await fetch(`/api${path}`, { method, headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Problem(0, { error: "The server does not answer", hint: "check that `terret serve` is running" });
  });
  if (response.status === 401) refusedToken.set(used);
  if (response.ok) return response;
  throw new Problem(response.status, await response.json().catch(() => ({ error: response.statusText })));
}

const get = async <T>(path: string): Promise<T> => (await send("GET", `/cli${path}`)).json();
const text = async (path: string): Promise<string> => (await send("GET", `/cli${path}`)).text();
const post = async <T>(path: string, body: unknown): Promise<T> => (await send("POST", `/cli${path}`, body)).json();
const tell = (path: string, body?: unknown): Promise<unknown> => send("POST", `/cli${path}`, body);

/** Empty values are left out. */
function query(values: Record<string, string | number | null | undefined>): URLSearchParams {
  return new URLSearchParams(Object.entries(values).flatMap(([name, value]) => (value ? [[name, `${value}`]] : [])));
}

export interface Selection {
  vendor?: string;
  status?: string;
  search?: string;
  batch?: string;
  before?: string | null;
  limit?: number;
}

export const api = {
  vendors: () => get<Schemas["VendorDetails"]>("/vendors/details?brief=true"),
  usage: (days: number) =>
    get<Schemas["UsageByDay"]>(`/usage?${query({ days, utc_offset: -new Date().getTimezoneOffset() })}`),

  runs: (selection: Selection) => get<Schemas["RunPage"]>(`/runs?${query({ ...selection, brief: "true" })}`),
  run: (id: string) => get<Run>(`/runs/${id}?brief=true`),
  ended: (id: string) => get<Run>(`/runs/${id}?brief=true&wait=true`),
  request: (id: string) => get<RunRequest>(`/runs/${id}/request`),
  patch: (id: string) => text(`/runs/${id}/diff`),
  plan: (request: RunRequest) => post<Schemas["Plan"]>("/plans", request),
  start: (request: RunRequest) => post<Schemas["RunStarted"]>("/runs", request),
  steer: (id: string, how: "cancel" | "interrupt" | "close" | "apply") => tell(`/runs/${id}/${how}`),
  message: (id: string, text: string) => tell(`/runs/${id}/messages`, { text }),
  answer: (id: string, approval: string, answer: Schemas["Answer"]) =>
    tell(`/runs/${id}/approvals/${approval}`, answer),

  batches: () => get<Schemas["BatchList"]>("/batches"),
  batch: (id: string) => get<Schemas["BatchState"]>(`/batches/${id}`),
  compare: (comparison: Schemas["Comparison"]) => post<Schemas["BatchStarted"]>("/comparisons", comparison),
  cancelBatch: (id: string) => tell(`/batches/${id}/cancel`),

  sessions: () => get<Schemas["SessionList"]>("/sessions"),
  session: (id: string) => get<Schemas["SessionInfo"]>(`/sessions/${id}`),
  screen: (id: string) => text(`/sessions/${id}/screen`),
  recording: (id: string) => text(`/sessions/${id}/recording`),
  startSession: (request: RunRequest) => post<Schemas["SessionStarted"]>("/sessions", request),
  stopSession: (id: string) => send("DELETE", `/cli/sessions/${id}`),
};

/** A plain link could not carry the token. */
export async function download(path: string, name: string): Promise<void> {
  const bytes = await (await send("GET", `/cli${path}`)).blob();
  const href = URL.createObjectURL(bytes.slice(0, bytes.size, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
