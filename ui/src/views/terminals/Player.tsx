import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Failure } from "../../components/States";
import { duration } from "../../lib/format";
import { useTerminal } from "./useTerminal";

/** A longer pause is played as this many seconds. */
const LONGEST_PAUSE = 1.5;
const TICK = 0.05;

type Entry = [time: number, kind: string, data: string];

function parse(cast: string): { width: number; height: number; entries: Entry[] } {
  const [header, ...entries] = cast
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  let [recorded, played] = [0, 0];
  for (const entry of entries as Entry[]) {
    played += Math.min(entry[0] - recorded, LONGEST_PAUSE);
    [recorded, entry[0]] = [entry[0], played];
  }
  return { ...header, entries };
}

/** Plays an asciicast. */
export function Player({ cast }: { cast: string }): JSX.Element {
  const { width, height, entries } = useMemo(() => parse(cast), [cast]);
  const length = entries.at(-1)?.[0] ?? 0;
  const { parent, terminal, error } = useTerminal(false);
  const [time, setTime] = useState(0);
  const [wantsToPlay, setWantsToPlay] = useState(true);
  const isPlaying = wantsToPlay && time < length && terminal !== undefined;
  const written = useRef(0);

  useEffect(() => {
    const timer = isPlaying ? setInterval(() => setTime((time) => time + TICK), 1000 * TICK) : undefined;
    return () => clearInterval(timer);
  }, [isPlaying]);
  useEffect(() => {
    if (!terminal) return;
    // A screen is the sum of all that came before it, so going back means starting over.
    if (written.current === 0 || (entries[written.current - 1]?.[0] ?? 0) > time) {
      written.current = 0;
      terminal.write("\x1bc", () => terminal.resize(width, height));
    }
    for (let entry = entries[written.current]; entry && entry[0] <= time; entry = entries[++written.current]) {
      const [columns = width, rows = height] = entry[1] === "r" ? entry[2].split("x").map(Number) : [];
      if (entry[1] === "o") terminal.write(entry[2]);
      else terminal.write("", () => terminal.resize(columns, rows));
    }
  }, [terminal, time, entries, width, height]);

  function toggle(): void {
    if (time >= length) setTime(0);
    setWantsToPlay(!isPlaying);
  }
  return (
    <>
      <div class="screen">
        <Failure error={error} />
        <div class="replayed" ref={parent} />
      </div>
      <div class="row player">
        <button type="button" onClick={toggle}>
          {isPlaying ? "Pause" : "Play"}
        </button>
        <input
          type="range"
          aria-label="Position"
          min="0"
          max={length}
          step="any"
          value={time}
          onInput={(event) => setTime(event.currentTarget.valueAsNumber)}
        />
        <span class="number">
          {duration(1000 * Math.min(time, length))} of {duration(1000 * length)}
        </span>
      </div>
    </>
  );
}
