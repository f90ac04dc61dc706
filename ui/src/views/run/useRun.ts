import { useReducer, useRef } from "preact/hooks";
import { api } from "../../api/client";
import { readEvents } from "../../api/events";
import type { Run, RunRequest } from "../../api/types";
import { type Loaded, useLoad } from "../../lib/hooks";
import { Transcript } from "./model";

/** While a long run is read, the page is drawn no more often than this, in milliseconds. */
const DRAWING_PACE = 200;

export interface OpenRun {
  run: Run;
  request: RunRequest;
  transcript: Transcript;
  /** The transcript has caught up with `run`. */
  isRead: boolean;
}

/** It reads on from the last event that it has, so a dropped connection loses and repeats nothing. */
export function useRun(id: string): Loaded<OpenRun> {
  const open = useRef<OpenRun | undefined>(undefined);
  const [, redraw] = useReducer<number, void>((drawn) => drawn + 1, 0);
  async function catchUp(signal: AbortSignal): Promise<void> {
    const [run, request] = await Promise.all([api.run(id), open.current?.request ?? api.request(id)]);
    open.current ??= { run, request, transcript: new Transcript(request.prompt ?? ""), isRead: false };
    const { transcript } = open.current;
    let drawn = 0;
    await readEvents(run.run_id, transcript.through, signal, (events, through) => {
      for (const event of events) transcript.add(event);
      transcript.through = through;
      if (Date.now() - drawn < DRAWING_PACE) return;
      drawn = Date.now();
      redraw();
    });
    open.current = { run, request, transcript, isRead: true };
  }
  // The address may have only the start of the id.
  const loaded = useLoad(id, catchUp, { concerns: (run) => run.run_id.includes(id) });
  return { ...loaded, data: open.current };
}
