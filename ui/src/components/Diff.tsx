import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { api } from "../api/client";
import { printable } from "../lib/format";
import { useLoad } from "../lib/hooks";
import { Empty, Waiting } from "./States";
import { VirtualList } from "./VirtualList";

interface Line {
  kind: "file" | "remark" | "hunk" | "added" | "removed" | "same";
  text: string;
  before?: number;
  after?: number;
}

const REMARKS = /^(new file|deleted file|old mode|new mode|rename from)/;

/** Git quotes a name that has a quote, a backslash or a control character. */
const unquoted = (name: string): string => (name.endsWith('"') ? name.slice(0, -1).replace(/\\(["\\])/g, "$1") : name);

/** Git's format, less the lines that are only for git. */
function parse(patch: string): Line[] {
  const lines: Line[] = [];
  let [before, after, isInHunk] = [0, 0, false];
  for (const text of patch.split("\n")) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (text.startsWith("diff --git ")) {
      isInHunk = false;
      const [same, renamed] = [/^diff --git "?a\/(.*) "?b\/\1$/.exec(text), / "?b\/(.*)$/.exec(text)];
      lines.push({ kind: "file", text: unquoted((same ?? renamed)?.[1] ?? text) });
    } else if (hunk) {
      [before, after, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true];
      lines.push({ kind: "hunk", text });
    } else if (!isInHunk) {
      if (REMARKS.test(text)) lines.push({ kind: "remark", text });
      if (text === "GIT binary patch") lines.push({ kind: "remark", text: "binary file" });
    } else if (text.startsWith("+")) lines.push({ kind: "added", text, after: after++ });
    else if (text.startsWith("-")) lines.push({ kind: "removed", text, before: before++ });
    else if (text.startsWith(" ")) lines.push({ kind: "same", text, before: before++, after: after++ });
    else if (text) lines.push({ kind: "remark", text });
  }
  return lines;
}

export function Diff({ run, label = "Patch" }: { run: string; label?: string }): JSX.Element {
  const patch = useLoad(run, () => api.patch(run));
  const lines = useMemo(() => parse(patch.data ?? ""), [patch.data]);
  if (patch.data === undefined) return <Waiting on={patch} what="the patch" />;
  if (lines.length === 0) return <Empty title="It changed no file" />;
  const row = (index: number) => {
    const { kind, text, before, after } = lines[index] as Line;
    return (
      <div class={`line ${kind}`}>
        <span>{before}</span>
        <span>{after}</span>
        <code>{printable(text.replace(/\r$/, ""))}</code>
      </div>
    );
  };
  return <VirtualList class="diff" label={label} count={lines.length} estimate={20} row={row} />;
}
