import type { RefObject } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Terminal } from "./xterm";

/** A terminal in the element that gets `parent`. */
export function useTerminal(fits: boolean): {
  parent: RefObject<HTMLDivElement | null>;
  terminal?: Terminal;
  error?: Error;
} {
  const parent = useRef<HTMLDivElement>(null);
  const [state, setState] = useState<{ terminal?: Terminal; error?: Error }>({});
  useEffect(() => {
    const opening = import("./xterm").then(({ openTerminal }) =>
      parent.current ? openTerminal(parent.current, fits) : undefined,
    );
    opening.then(
      (terminal) => setState({ terminal }),
      () => setState({ error: new Error("The terminal's code cannot be loaded; reload the page") }),
    );
    return () => void opening.then((terminal) => terminal?.dispose());
  }, [fits]);
  return { parent, ...state };
}
