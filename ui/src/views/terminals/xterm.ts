// Loaded only when a terminal is opened, since it is most of the page's code.

import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";

export type { Terminal };

/** With `fits`, it keeps to the size of its parent. */
export function openTerminal(parent: HTMLElement, fits: boolean): Terminal {
  const { fontFamily, backgroundColor: background, color: foreground } = getComputedStyle(parent);
  const theme = { background, foreground };
  const terminal = new Terminal({ fontFamily, fontSize: 13, theme, minimumContrastRatio: 4.5, disableStdin: !fits });
  terminal.open(parent);
  if (fits) {
    const addon = new FitAddon();
    const watcher = new ResizeObserver(() => addon.fit());
    terminal.loadAddon(addon);
    terminal.loadAddon({ activate: () => watcher.observe(parent), dispose: () => watcher.disconnect() });
    addon.fit();
  }
  return terminal;
}
