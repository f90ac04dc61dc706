import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { api } from "../../api/client";
import { Empty, Failure, Waiting } from "../../components/States";
import { STATES } from "../../components/Status";
import { useLoad } from "../../lib/hooks";
import { setParameter } from "../../lib/router";
import { RunTable } from "./RunTable";
import { useRuns } from "./useRuns";

const TYPING_PAUSE = 200;

export function RunList({ parameters }: { parameters: URLSearchParams }): JSX.Element {
  const [search = "", vendor = "", status = ""] = ["search", "vendor", "status"].map(
    (name) => parameters.get(name) ?? "",
  );
  const runs = useRuns({ search: search.trim(), vendor, status });
  const vendors = useLoad("vendors", api.vendors).data?.vendors ?? [];
  return (
    <div class="page">
      <div class="bar">
        <h1>Runs</h1>
        <Search value={search} />
        <select
          aria-label="Vendor"
          value={vendor}
          onChange={(event) => setParameter("vendor", event.currentTarget.value)}
        >
          <option value="">All vendors</option>
          {vendors.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <select
          aria-label="Status"
          value={status}
          onChange={(event) => setParameter("status", event.currentTarget.value)}
        >
          <option value="">Any status</option>
          {Object.entries(STATES).map(([value, [label]]) => (
            <option key={value} value={value}>
              {label}
            </option>
          ))}
        </select>
      </div>
      {!runs.data ? (
        <Waiting on={runs} what="the runs" />
      ) : runs.data.length > 0 ? (
        <>
          <Failure error={runs.error} />
          <RunTable runs={runs.data} onEnd={runs.loadMore} />
        </>
      ) : search || vendor || status ? (
        <Empty title="No run matches">
          <a href="/">Clear the filters</a>
        </Empty>
      ) : (
        <Empty title="No runs yet">
          <p>
            <a href="/new">Start one here</a>, or with <code>terret run</code>. To try it with no account, run{" "}
            <code>terret demo</code>.
          </p>
        </Empty>
      )}
    </div>
  );
}

function Search({ value }: { value: string }): JSX.Element {
  const [typed, setTyped] = useState(value);
  const timer = useRef<number | undefined>(undefined);
  useEffect(() => setTyped(value), [value]);
  useEffect(() => () => clearTimeout(timer.current), []);
  function type(text: string): void {
    setTyped(text);
    clearTimeout(timer.current);
    timer.current = window.setTimeout(() => setParameter("search", text), TYPING_PAUSE);
  }
  return (
    <input
      type="search"
      aria-label="Search"
      placeholder="Search prompts, models, directories"
      value={typed}
      onInput={(event) => type(event.currentTarget.value)}
    />
  );
}
