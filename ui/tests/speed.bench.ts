// Prints rows for docs/benchmarks.md. Each figure is the median of five.

import { expect, type Page } from "@playwright/test";
import { longRun, manyRuns } from "./load";
import { nodes, test, type World } from "./world";

const median = (values: number[]) => Math.round(values.toSorted((one, other) => one - other)[values.length >> 1]);

/** Milliseconds from the start of navigation until each selector matches. */
async function timeToShow(page: Page, world: World, path: string, selectors: string[]) {
  await page.addInitScript((selectors) => {
    window.times = [];
    const look = () => {
      for (const [index, selector] of selectors.entries())
        if (document.querySelector(selector)) window.times[index] ??= performance.now();
      requestAnimationFrame(look);
    };
    look();
  }, selectors);
  const all = [];
  for (let round = 0; round < 5; round++) {
    await page.goto("about:blank");
    await world.open(page, path);
    await expect
      .poll(() => page.evaluate(() => window.times.filter(Boolean).length), { intervals: [1500] })
      .toBe(selectors.length);
    all.push(await page.evaluate(() => window.times));
  }
  return selectors.map((_, index) => median(all.map((times) => times[index])));
}

/** Scrolls 100 pixels in each of 300 frames. */
async function scrolling(page: Page, name: string) {
  const gaps = await page.getByRole("region", { name }).evaluate(async (list) => {
    const times = [];
    while (times.length <= 300) {
      list.scrollBy(0, 100);
      times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, index) => time - times[index]);
  });
  const worst = Math.round(gaps.toSorted((one, other) => one - other)[Math.floor(0.95 * gaps.length)]);
  return `${median(gaps)} ms, ${worst} ms | ${await nodes(page)}`;
}

for (const bytes of [80, 4000]) {
  test(`a long run with results of ${bytes} bytes`, async ({ page, world }) => {
    const [first, whole] = await timeToShow(page, world, `/runs/${longRun(world, 100_000, bytes)}`, [
      ".markdown",
      ".track span",
    ]);
    console.log(
      `| 100,000 events, with tool results of ${bytes} bytes | ${first} ms | ${whole} ms | ${await scrolling(page, "Transcript")} |`,
    );
  });
}

test("a long list", async ({ page, world }) => {
  manyRuns(world, longRun(world, 4), 10_000);
  const [first] = await timeToShow(page, world, "/", ["a.run-row"]);
  console.log(`| A list of 10,000 runs | ${first} ms | As it is scrolled | ${await scrolling(page, "Runs")} |`);
});
