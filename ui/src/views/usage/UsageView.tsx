import type { JSX } from "preact";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { Empty, Waiting } from "../../components/States";
import { cost, count, dollars, plural, tokenCount, tokens } from "../../lib/format";
import { useLoad } from "../../lib/hooks";
import { setParameter } from "../../lib/router";
import { Chart, seriesOf } from "./Chart";

type Daily = Schemas["DailyUsage"];

const PERIODS = [7, 30, 90];

/** The reader's own dates, up to today. */
function lastDays(number: number): string[] {
  const today = Date.now() - new Date().getTimezoneOffset() * 60_000;
  return Array.from({ length: number }, (_, index) =>
    new Date(today - (number - 1 - index) * 86_400_000).toISOString().slice(0, 10),
  );
}

export function UsageView({ parameters }: { parameters: URLSearchParams }): JSX.Element {
  const period = PERIODS.find((days) => `${days}` === parameters.get("days")) ?? 30;
  const loaded = useLoad(`${period}`, () => api.usage(period), { concerns: () => true, pace: 5000 });
  const all = loaded.data?.usage;
  const choice = parameters.get("rehearsals");
  const hasRehearsals = choice ? choice === "yes" : (all ?? []).every((row) => row.rehearsed);
  const rows = all?.filter((row) => hasRehearsals || !row.rehearsed);
  return (
    <div class="page scrolls">
      <div class="bar">
        <h1>Usage</h1>
        {all?.some((row) => row.rehearsed) && (
          <label class="row">
            <input
              type="checkbox"
              checked={hasRehearsals}
              onChange={() => setParameter("rehearsals", hasRehearsals ? "no" : "yes")}
            />
            Count rehearsals
          </label>
        )}
        <select
          aria-label="Period"
          value={period}
          onChange={(event) => setParameter("days", event.currentTarget.value)}
        >
          {PERIODS.map((days) => (
            <option key={days} value={days}>
              Last {days} days
            </option>
          ))}
        </select>
      </div>
      {!rows ? (
        <Waiting on={loaded} what="the usage" />
      ) : rows.length > 0 ? (
        <Figures rows={rows} days={lastDays(period)} />
      ) : (
        <Empty title="No runs in this period">
          <p>
            Choose a longer one, or <a href="/new">start a run</a>.
          </p>
        </Empty>
      )}
    </div>
  );
}

function Figures({ rows, days }: { rows: Daily[]; days: string[] }): JSX.Element {
  const vendors = [...new Set(rows.map((row) => row.vendor))].sort();
  const sumOf = (value: (row: Daily) => number) => (day: string, vendor: string) =>
    rows.reduce((sum, row) => sum + (row.day === day && row.vendor === vendor ? value(row) : 0), 0);
  const unpriced = rows.reduce((sum, row) => sum + row.unpriced_runs, 0);
  return (
    <>
      <p class="legend">
        {vendors.map((vendor, index) => (
          <span key={vendor}>
            <i class={seriesOf(index)} />
            {vendor}
          </span>
        ))}
      </p>
      <div class="charts">
        <Chart
          title="Tokens"
          days={days}
          vendors={vendors}
          amount={sumOf((row) => tokens(row.usage))}
          format={count}
          absence="No run reported tokens."
        />
        <Chart
          title="Cost"
          days={days}
          vendors={vendors}
          amount={sumOf((row) => row.usage.cost_usd ?? 0)}
          format={dollars}
          absence="No run reported a cost. Rehearsals have none."
        />
      </div>
      {unpriced > 0 && (
        <p class="quiet">
          The cost leaves out {plural(unpriced, "run")} whose vendor reported none. Add the model to{" "}
          <code>[prices]</code> in the configuration for an estimate.
        </p>
      )}
      <table class="panel figures">
        <thead>
          <tr>
            <th>Day</th>
            <th>Vendor</th>
            <th class="number wide-only">Runs</th>
            <th class="number">Tokens</th>
            <th class="number">Cost</th>
          </tr>
        </thead>
        <tbody>
          {rows.toReversed().map((row) => (
            <tr key={`${row.day} ${row.vendor} ${row.rehearsed}`}>
              <td class="unbroken">{row.day}</td>
              <td>
                <a href={`/?vendor=${row.vendor}`}>{row.vendor}</a>
              </td>
              <td class="number wide-only">{row.runs.toLocaleString()}</td>
              <td class="number">{tokenCount(row.usage)}</td>
              <td class="number">{cost(row)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}
