import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { duration } from "../../lib/format";
import type { Phase, Span } from "./model";

export const PHASES: Record<Phase, { name: string; now: string }> = {
  starting: { name: "Start and end", now: "Getting ready" },
  model: { name: "Model", now: "Working" },
  tools: { name: "Tools", now: "Running a tool" },
  approval: { name: "Approval", now: "Waiting for your approval" },
  retry: { name: "Retries", now: "Trying the model again" },
  check: { name: "Check", now: "Running the check" },
  idle: { name: "Idle", now: "Waiting for your message" },
};

/** However many spans a run has, its bar has at most this many parts. */
const SLICES = 240;

interface Part {
  phase: Phase;
  row: number;
  slices: number;
}

/** Each slice of time goes to the phase that took most of it. */
function summarise(spans: Span[], end: number): { totals: Map<Phase, number>; parts: Part[] } {
  const start = spans[0]?.start ?? end;
  const width = Math.max(end - start, 1) / SLICES;
  const totals = new Map<Phase, number>();
  const slices = Array.from({ length: SLICES }, () => ({ row: -1, times: new Map<Phase, number>() }));
  const add = (times: Map<Phase, number>, phase: Phase, time: number) =>
    times.set(phase, (times.get(phase) ?? 0) + time);
  for (const [index, { phase, row, start: from }] of spans.entries()) {
    const to = spans[index + 1]?.start ?? end;
    if (to <= from) continue;
    add(totals, phase, to - from);
    for (let number = Math.floor((from - start) / width); start + number * width < to; number++) {
      const slice = slices[number];
      if (!slice) break;
      slice.row = row;
      add(slice.times, phase, Math.min(to, start + (number + 1) * width) - Math.max(from, start + number * width));
    }
  }
  const parts: Part[] = [];
  for (const { row, times } of slices) {
    const [phase] = [...times].sort((one, other) => other[1] - one[1])[0] ?? [];
    const last = parts.at(-1);
    if (last && (!phase || last.phase === phase)) last.slices++;
    else if (phase) parts.push({ phase, row, slices: 1 });
  }
  return { totals, parts };
}

export function Timeline({
  spans,
  end,
  onPick,
}: {
  spans: Span[];
  end: number;
  onPick: (row: number) => void;
}): JSX.Element {
  const { totals, parts } = useMemo(() => summarise(spans, end), [spans, spans.length, Math.floor(end / 500)]);
  return (
    <figure class="timeline" aria-label="Where the time went">
      {/* The transcript has all that a part leads to, so the keyboard need not stop at each. */}
      <div class="track" aria-hidden="true">
        {parts.map(({ phase, row, slices }, index) => (
          <span
            key={index}
            class={`phase ${phase}`}
            style={{ flexGrow: slices }}
            title={PHASES[phase].name}
            onPointerUp={() => onPick(row)}
          />
        ))}
      </div>
      <figcaption class="legend">
        {[...totals].map(([phase, time]) => (
          <span key={phase}>
            <i class={`phase ${phase}`} />
            {PHASES[phase].name} <b>{duration(time)}</b>
          </span>
        ))}
      </figcaption>
    </figure>
  );
}
