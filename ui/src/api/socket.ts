import { send } from "./client";
import type { Schemas } from "./types";

const FIRST_WAIT = 250;
const LONGEST_WAIT = 5000;

interface Handlers {
  /** Further parameters, asked for at each try. */
  parameters?: () => Record<string, string>;
  opened: () => void;
  message: (data: string | ArrayBuffer) => void;
  lost: (reason: string) => void;
}

export interface Socket {
  /** Does nothing while the connection is down. */
  send: (data: string | Uint8Array<ArrayBuffer>) => void;
  close: () => void;
}

/** A WebSocket that connects again until it is closed from this side. */
export function keepSocket(path: string, handlers: Handlers): Socket {
  let socket: WebSocket | undefined;
  let [isWanted, wait] = [true, FIRST_WAIT];

  function retry(reason: string): void {
    if (!isWanted) return;
    handlers.lost(reason);
    setTimeout(connect, wait);
    wait = Math.min(2 * wait, LONGEST_WAIT);
  }

  async function connect(): Promise<void> {
    try {
      const { ticket }: Schemas["Ticket"] = await (await send("POST", "/tickets")).json();
      if (!isWanted) return;
      const parameters = new URLSearchParams({ ...handlers.parameters?.(), ticket });
      socket = new WebSocket(`${location.origin.replace("http", "ws")}/api/cli${path}?${parameters}`);
    } catch {
      return retry("");
    }
    socket.binaryType = "arraybuffer";
    socket.onopen = handlers.opened;
    socket.onclose = (event) => retry(event.reason);
    socket.onmessage = (event) => {
      wait = FIRST_WAIT;
      handlers.message(event.data);
    };
  }

  connect();
  return {
    send: (data) => socket?.readyState === WebSocket.OPEN && socket.send(data),
    close() {
      isWanted = false;
      socket?.close();
    },
  };
}
