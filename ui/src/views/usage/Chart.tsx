import type { JSX } from "preact";

interface Props {
  title: string;
  /** Such as `2027-01-31`. */
  days: string[];
  vendors: string[];
  amount: (day: string, vendor: string) => number;
  format: (amount: number) => string;
  /** What to say where there is nothing to draw. */
  absence: string;
}

const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export const seriesOf = (index: number): string => `series-${index % 8}`;

/** The least round number that is no smaller. */
function roundUp(value: number): number {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** A bar for each day, stacked by vendor. */
export function Chart({ title, days, vendors, amount, format, absence }: Props): JSX.Element {
  const totals = days.map((day) => vendors.reduce((sum, vendor) => sum + amount(day, vendor), 0));
  const total = totals.reduce((sum, each) => sum + each, 0);
  const top = total > 0 ? roundUp(Math.max(...totals)) : 0;
  const name = (day = "") => dayName.format(new Date(day));
  return (
    <figure class="panel chart">
      <figcaption>
        {title} <b>{total > 0 ? format(total) : "–"}</b>
      </figcaption>
      {total > 0 ? (
        <div class="plot" role="img" aria-label={`${title} by day and vendor. The table below has the figures.`}>
          <div class="scale">
            <span>{format(top)}</span>
            <span>{format(top / 2)}</span>
            <span>0</span>
          </div>
          <div class="bars">
            {days.map((day) => (
              <div key={day}>
                {vendors.map((vendor, index) => {
                  const value = amount(day, vendor);
                  const height = `${(100 * value) / top}%`;
                  return (
                    value > 0 && (
                      <span
                        key={vendor}
                        class={seriesOf(index)}
                        style={{ height }}
                        title={`${name(day)}, ${vendor}: ${format(value)}`}
                      />
                    )
                  );
                })}
              </div>
            ))}
          </div>
          <div class="days">
            <span>{name(days[0])}</span>
            <span>{name(days[days.length >> 1])}</span>
            <span>{name(days.at(-1))}</span>
          </div>
        </div>
      ) : (
        <p class="empty">{absence}</p>
      )}
    </figure>
  );
}
