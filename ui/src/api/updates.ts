// One WebSocket says which runs have changed, and views then fetch what they lack. A browser allows only six HTTP
// connections to a host, so a stream for each open run would soon block every tab.

import { Cell } from "../lib/cell";
import { keepSocket } from "./socket";
import type { Run } from "./types";

export const connection = new Cell<"opening" | "open" | "lost">("opening");
export const updates = new Cell<Run[]>([]);

/** Fires when views may have missed something: after a dropped connection, or an `apply` or `prune` elsewhere. */
export const doubts = new Cell(undefined);

connection.listen((state) => state === "open" && doubts.set(undefined));
addEventListener("focus", () => doubts.set(undefined));

/** Returns the way to stop. */
export function followUpdates(): () => void {
  return keepSocket("/updates", {
    opened: () => connection.set("open"),
    message: (data) => updates.set(JSON.parse(data as string)),
    lost: () => connection.set("lost"),
  }).close;
}
