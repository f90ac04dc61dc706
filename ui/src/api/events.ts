import { send } from "./client";
import type { RunEvent } from "./types";

const DATA = "\ndata: ";
const ID = "\nid: ";
/** These can be most of a run's bytes, and no view shows them. */
const RAW = '{"kind":"raw_vendor_event"';

/** Reads the stored events after `after`, a piece of the stream at a time. `take` also gets the last one's number. */
export async function readEvents(
  run: string,
  after: number,
  signal: AbortSignal,
  take: (events: RunEvent[], through: number) => void,
): Promise<void> {
  const response = await send("GET", `/cli/runs/${run}/events?follow=false&after=${after}`, undefined, signal);
  const [reader, decoder] = [response.body?.getReader(), new TextDecoder()];
  let unread = "";
  for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
    const text = decoder.decode(piece.value, { stream: true });
    unread += text;
    // One long event would otherwise be searched again for each of its pieces.
    if (!text.includes("\n")) continue;
    const frames = unread.split("\n\n");
    unread = frames.pop() ?? "";
    const events: RunEvent[] = [];
    let through = 0;
    for (const frame of frames) {
      const [start, end] = [frame.indexOf(DATA) + DATA.length, frame.lastIndexOf(ID)];
      if (end < 0) continue;
      if (!frame.startsWith(RAW, start)) events.push(JSON.parse(frame.slice(start, end)));
      through = Number(frame.slice(end + ID.length));
    }
    if (through) take(events, through);
  }
}
