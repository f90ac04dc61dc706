import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Run } from "../api/types";
import { doubts, updates } from "../api/updates";

export interface Loaded<T> {
  /** The last that was loaded, which a later failure leaves in place. */
  data?: T;
  error?: Error;
  reload: () => void;
}

interface Liveness {
  /** Load again when such a run changes. */
  concerns?: (run: Run) => boolean;
  /** The least time between two loads, in milliseconds. */
  pace?: number;
}

/** Loads once for each `key`, and again when in doubt. Loads never overlap, so none overtakes another. */
export function useLoad<T>(key: string, load: (signal: AbortSignal) => Promise<T>, live: Liveness = {}): Loaded<T> {
  const [state, setState] = useState<{ key: string; data?: T; error?: Error }>({ key });
  const latest = useRef({ load, ...live });
  latest.current = { load, ...live };
  const loader = useMemo(() => {
    const stop = new AbortController();
    let [isBusy, isStale] = [false, false];
    async function reload(): Promise<void> {
      isStale = true;
      if (isBusy) return;
      isBusy = true;
      while (isStale && !stop.signal.aborted) {
        isStale = false;
        const outcome = await latest.current.load(stop.signal).then(
          (data) => ({ data, error: undefined }),
          (error: Error) => ({ error }),
        );
        if (stop.signal.aborted) return;
        setState((before) => ({ ...(before.key === key && before), key, ...outcome }));
        const { pace } = latest.current;
        if (pace) await new Promise((resume) => setTimeout(resume, pace));
      }
      isBusy = false;
    }
    return { stop, reload };
  }, [key]);
  useLayoutEffect(() => {
    loader.reload();
    const ends = [
      doubts.listen(loader.reload),
      updates.listen((runs) => runs.some((run) => latest.current.concerns?.(run)) && loader.reload()),
      () => loader.stop.abort(),
    ];
    return () => {
      for (const end of ends) end();
    };
  }, [loader]);
  return { ...(state.key === key && state), reload: loader.reload };
}

export interface Action {
  /** Ignored while an earlier one is under way. */
  perform: (work: () => Promise<unknown>) => Promise<void>;
  isBusy: boolean;
  error?: Error;
}

export function useAction(): Action {
  const [state, setState] = useState<{ isBusy: boolean; error?: Error }>({ isBusy: false });
  const isUnderWay = useRef(false);
  async function perform(work: () => Promise<unknown>): Promise<void> {
    if (isUnderWay.current) return;
    isUnderWay.current = true;
    setState({ isBusy: true });
    const error = await work().then(
      () => undefined,
      (error: Error) => error,
    );
    isUnderWay.current = false;
    setState({ isBusy: false, error });
  }
  return { ...state, perform };
}

/** The time, which moves on each second while `isTicking`. */
export function useNow(isTicking: boolean): number {
  const [, setTick] = useState(0);
  useEffect(() => {
    const timer = isTicking ? setInterval(() => setTick(Date.now()), 1000) : undefined;
    return () => clearInterval(timer);
  }, [isTicking]);
  return Date.now();
}

/** Text that is being written, which a reload of the tab keeps. */
export function useDraft(key: string): [string, (text: string) => void] {
  const [, setText] = useState("");
  function save(text: string): void {
    if (text) sessionStorage.setItem(key, text);
    else sessionStorage.removeItem(key);
    setText(text);
  }
  return [sessionStorage.getItem(key) ?? "", save];
}

export function submitOnControlEnter(event: KeyboardEvent): void {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey))
    (event.target as HTMLInputElement).form?.requestSubmit();
}
