import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { keepSocket } from "../../api/socket";
import { Failure } from "../../components/States";
import { useTerminal } from "./useTerminal";

/** The server takes messages of up to 2 MiB. */
const MESSAGE_BYTES = 64 * 1024;

export function Live({ id, onEnd }: { id: string; onEnd: () => void }): JSX.Element {
  const { parent, terminal, error } = useTerminal(true);
  const [trouble, setTrouble] = useState<string | undefined>("Connecting…");
  useEffect(() => {
    if (!terminal) return;
    const sendSize = () => socket.send(JSON.stringify({ kind: "resize", cols: terminal.cols, rows: terminal.rows }));
    const socket = keepSocket(`/sessions/${id}/io`, {
      parameters: () => ({ cols: `${terminal.cols}`, rows: `${Math.max(terminal.rows, 2)}` }),
      opened() {
        // The server draws the whole screen anew.
        terminal.reset();
        sendSize();
        setTrouble(undefined);
      },
      message(data) {
        if (typeof data !== "string") return terminal.write(new Uint8Array(data));
        socket.close();
        onEnd();
      },
      lost: (reason) => setTrouble(`Reconnecting; keys are not sent meanwhile${reason && ` (${reason})`}`),
    });
    function type(bytes: Uint8Array<ArrayBuffer>): void {
      for (let start = 0; start < bytes.length; start += MESSAGE_BYTES)
        socket.send(bytes.subarray(start, start + MESSAGE_BYTES));
    }
    terminal.onData((text) => type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => type(Uint8Array.from(text, (letter) => letter.charCodeAt(0))));
    terminal.onResize(sendSize);
    // Tab belongs to the CLI, so the keyboard needs another way out.
    terminal.attachCustomKeyEventHandler((event) => {
      const isLeaving = event.ctrlKey && event.key === "]";
      if (isLeaving) document.querySelector<HTMLElement>(".tabs [aria-current]")?.focus();
      return !isLeaving;
    });
    terminal.focus();
    return socket.close;
  }, [terminal, id]);
  return (
    <div class="screen">
      <Failure error={error} />
      <div class="fitted" ref={parent} />
      {trouble && !error && <p role="status">{trouble}</p>}
    </div>
  );
}
