import { useLayoutEffect, useMemo, useReducer } from "preact/hooks";
import { api, type Selection } from "../../api/client";
import type { Run } from "../../api/types";
import { doubts, updates } from "../../api/updates";
import { isSession } from "../../lib/format";
import { type Loaded, useLoad } from "../../lib/hooks";

const PAGE = 200;

/** The pages that have been fetched, kept up to date by the server's updates. */
class Listing {
  rows: Run[] = [];
  next: string | null = null;
  wantsMore = false;
  /** Each is at least as new as any answer to a fetch, or a newer one is on its way. */
  private reported = new Map<string, Run>();
  private listed = new Set<string>();
  private doubts = 0;
  private doubtsAtLastFetch = 0;

  constructor(private selection: Selection) {}

  /** Updates were missed, so no page but a new one can be trusted. */
  distrust(): void {
    this.doubts++;
    this.reported.clear();
  }

  /** Returns whether the server must be asked where the run belongs. */
  note(run: Run): boolean {
    if (isSession(run) || (this.selection.batch && run.batch_id !== this.selection.batch)) return false;
    const before = this.reported.get(run.run_id);
    this.reported.set(run.run_id, run);
    return !this.listed.has(run.run_id) && before?.status !== run.status;
  }

  async fetch(): Promise<void> {
    const page = (before?: string | null, limit = PAGE) => api.runs({ ...this.selection, limit, before });
    const [keepsOlder, wanted] = [this.doubts === this.doubtsAtLastFetch, this.rows.length];
    const doubted = this.doubts;
    const first = await page();
    const overlap = keepsOlder ? this.rows.findIndex((run) => run.run_id === first.next) : -1;
    let rows = overlap < 0 ? first.runs : [...first.runs, ...this.rows.slice(overlap + 1)];
    let next = overlap < 0 ? first.next : this.next;
    // The reader keeps their place.
    while (next && (this.wantsMore || rows.length < wanted)) {
      const more = await page(next, 1000);
      [rows, next, this.wantsMore] = [[...rows, ...more.runs], more.next, false];
    }
    this.doubtsAtLastFetch = doubted;
    [this.rows, this.next, this.listed] = [rows, next, new Set(rows.map((run) => run.run_id))];
  }

  current(): Run[] {
    const { status } = this.selection;
    const rows = this.rows.map((run) => this.reported.get(run.run_id) ?? run);
    return status ? rows.filter((run) => run.status === status || run.finish_reason === status) : rows;
  }
}

export interface Runs extends Loaded<Run[]> {
  /** Absent at the end of the list. */
  loadMore?: () => void;
}

export function useRuns(selection: Selection): Runs {
  const key = JSON.stringify(selection);
  const listing = useMemo(() => new Listing(selection), [key]);
  const [, redraw] = useReducer<number, void>((drawn) => drawn + 1, 0);
  useLayoutEffect(() => doubts.listen(() => listing.distrust()), [listing]);
  const loaded = useLoad(key, () => listing.fetch().then(() => true), { pace: 150 });
  useLayoutEffect(
    () =>
      updates.listen((runs) => {
        if (runs.filter((run) => listing.note(run)).length > 0) loaded.reload();
        redraw();
      }),
    [listing, loaded.reload],
  );
  function loadMore(): void {
    if (listing.wantsMore) return;
    listing.wantsMore = true;
    loaded.reload();
  }
  return {
    ...loaded,
    data: loaded.data ? listing.current() : undefined,
    loadMore: listing.next ? loadMore : undefined,
  };
}
