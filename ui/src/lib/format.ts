import type { Run, Usage, VendorName } from "../api/types";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dayAndTime = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

export const vendorName = (vendor: VendorName): string => (typeof vendor === "string" ? vendor : vendor.other);
export const shortId = (id: string): string => id.replace(/^cli-[a-z]+-/, "").slice(0, 8);
export const isSession = (run: Run): boolean => run.run_id.startsWith("cli-sess-");
export const titleOf = (run: { title: string }): string => printable(run.title) || "No prompt";
export const count = (number: number): string => compact.format(number);
export const moment = (time: string): string => dayAndTime.format(new Date(time));
export const plural = (number: number, noun: string): string =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (amount: number): string => `$${amount.toFixed(amount > 0 && amount < 0.1 ? 4 : 2)}`;
export const elapsed = (run: Run, now: number): number =>
  (run.ended_at ? Date.parse(run.ended_at) : now) - Date.parse(run.started_at);

export function tokens(usage: Usage): number {
  return usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens;
}

/** A vendor that reports none has not used none. */
export const tokenCount = (usage: Usage): string => (tokens(usage) ? count(tokens(usage)) : "–");

/** An unknown cost is never shown as zero. */
export function cost({ usage, rehearsed }: { usage: Usage; rehearsed?: boolean }): string {
  if (rehearsed) return "rehearsed";
  return usage.cost_usd === null ? "–" : `${usage.cost_estimated ? "~" : ""}${dollars(usage.cost_usd)}`;
}

export function duration(milliseconds: number): string {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  const [large, small] =
    minutes < 60
      ? [`${minutes} min`, `${Math.floor(seconds % 60)} s`]
      : [`${Math.floor(minutes / 60)} h`, `${minutes % 60} min`];
  return small.startsWith("0") ? large : `${large} ${small}`;
}

/** Shows control characters, and those that reorder text, which could make a command look like another. */
export function printable(text: string): string {
  return text.replace(/\r(?!\n)|[^\P{Cc}\n\r\t]|\p{Bidi_Control}/gu, (letter) => {
    const code = letter.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}
