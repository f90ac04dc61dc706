// Going on with a run's conversation, as a new run or in a terminal.

import { api, Problem } from "../../api/client";
import type { RunRequest } from "../../api/types";
import { navigate } from "../../lib/router";
import type { OpenRun } from "./useRun";

/** The request as the server would take it, or nothing if the user would rather not go on. */
async function checked(request: RunRequest): Promise<RunRequest | undefined> {
  try {
    await api.plan(request);
    return request;
  } catch (error) {
    const isOfVariables = error instanceof Problem && error.detail.field === "env" && request.env;
    if (!isOfVariables) throw error;
    const names = Object.keys(isOfVariables).join(", ");
    const question = `The values of ${names} were not stored, and the server does not have them all. Go on without them?`;
    return confirm(question) ? checked({ ...request, env: undefined }) : undefined;
  }
}

/** Returns whether it was started. */
export async function followUp({ run, request }: OpenRun, prompt: string): Promise<boolean> {
  // A resume inherits none of these, and whoever set them expects them to hold.
  const { budget, idle_timeout, approvals, approval_timeout, fail_on_denied, conversation, delegate } = request;
  const { verify, max_attempts, schema, env, vendor_args } = request;
  const limits = { budget, idle_timeout, approvals, approval_timeout, fail_on_denied, verify, max_attempts, schema };
  const next = await checked({ resume: run.run_id, prompt, conversation, delegate, env, vendor_args, ...limits });
  if (next) navigate(`/runs/${(await api.start(next)).run_id}`);
  return next !== undefined;
}

/** A conversation has one live run at a time, so this one ends, once it is known that a terminal can start. */
export async function takeOver({ run, request: { env, vendor_args }, transcript }: OpenRun): Promise<void> {
  const session = await checked({ resume: run.run_id, mode: "interactive", env, vendor_args });
  if (!session) return;
  if (run.status !== "finished") {
    if (transcript.isInTurn && !confirm("This cancels the turn under way. Go on in a terminal?")) return;
    await api.steer(run.run_id, transcript.isInTurn ? "cancel" : "close");
    await api.ended(run.run_id);
  }
  navigate(`/terminals/${(await api.startSession(session)).id}`);
}
