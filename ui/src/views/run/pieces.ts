/** A longer reply is shown in pieces, so that no row of the transcript is large. */
export const PIECE = 6000;

/** Cuts the first piece off Markdown: between two blocks if it can, and otherwise keeping a code block or table open. */
export function cutPiece(text: string): [string, string] {
  const start = text.slice(0, PIECE);
  let [fence, betweenBlocks] = ["", 0];
  for (const { 0: found, 1: marks, index } of start.matchAll(/^ {0,3}(`{3,20}|~{3,20})|\n\n(?=\S)/gm)) {
    if (marks) fence = !fence ? marks : marks.startsWith(fence) ? "" : fence;
    else if (!fence) betweenBlocks = index + found.length;
  }
  if (betweenBlocks > 0) return [text.slice(0, betweenBlocks), text.slice(betweenBlocks)];
  const breaks = [start.lastIndexOf("\n"), start.lastIndexOf(" ")].map((index) => index + 1);
  const end = breaks.find((index) => index > PIECE / 2) ?? start.replace(/[\ud800-\udbff]$/, "").length;
  const tableHead = /^\|.{0,500}\n\|[-:| ]{3,500}\n/m.exec(start)?.[0] ?? "";
  const reopening = fence ? `${fence}\n` : text[end] === "|" ? tableHead : "";
  return [text.slice(0, end), reopening + text.slice(end)];
}
