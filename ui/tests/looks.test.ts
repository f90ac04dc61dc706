// Visits every view in both themes and at a phone's width. The screenshots land in target/screenshots.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, type Page } from "@playwright/test";
import axe from "axe-core";
import { manyRuns } from "./load";
import { button, TARGET, test } from "./world";

const DEMO = join(import.meta.dirname, "../../crates/terret-cli/demo");
const LOOKS = [
  ["light", 1280, 800],
  ["dark", 1280, 800],
  ["light", 375, 720],
] as const;

async function inspect(page: Page, name: string, sign: string) {
  await expect(page.getByText(sign).first()).toBeVisible();
  for (const [colorScheme, width, height] of LOOKS) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height });
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate(() => window.axe.run());
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    expect
      .soft(serious.map(({ id, nodes }) => `${name}, ${colorScheme}, ${width}: ${id}: ${nodes[0].html}`))
      .toEqual([]);
    const spills = await page.evaluate(() =>
      [...document.querySelectorAll("html, .page")].some((box) => box.scrollWidth > box.clientWidth),
    );
    expect.soft(spills, `${name} is wider than ${width}`).toBe(false);
    await page.screenshot({ path: join(TARGET, "screenshots", `${name}-${colorScheme}-${width}.png`) });
  }
  await page.setViewportSize({ width: 1280, height: 800 });
}

test("no view has a serious fault of accessibility, or spills out of a phone", async ({ page, world }) => {
  test.slow();
  const visit = async (name: string, path: string, sign: string) => {
    await world.open(page, path);
    await inspect(page, name, sign);
  };
  await page.goto(world.url);
  await inspect(page, "sign-in", "Open the link");
  await visit("empty", "/", "No runs yet");
  await visit("missing", "/runs/abc", "Cannot find this run");
  await world.open(page, "/new");
  await button(page, "Start the run").click();
  await inspect(page, "new", "it is empty");

  const demo = (name: string) => readFileSync(join(DEMO, name), "utf8");
  for (const name of ["stats.py", "test_stats.py"]) world.file(`project/${name}`, demo(name));
  const budget = { wall_clock: 600, max_tokens: 5000 };
  const task = {
    prompt: "Make the failing test pass.",
    rehearse: join(DEMO, "script.toml"),
    workdir: world.work,
    budget,
  };
  manyRuns(world, world.run(...world.replay([{ is: "usage", input: 90_000, output: 4000, cost: 0.42 }])), 40, 15);
  const reply =
    "## Findings\n\n1. The **cache** is never cleared\n2. See [the guide](https://example.com)\n\n| File | Lines |\n|---|--:|\n| `a.rs` | 12 |\n\n```rust\nfn main() {}\n```\n\n> A quotation";
  const failed = world.run(
    ...world.replay([
      { is: "retry", text: "529 overloaded" },
      { is: "text", text: reply },
      { is: "note", text: "A note." },
      { is: "failed", text: "The credit has run out." },
    ]),
  );
  await visit("failed", `/runs/${failed}`, "credit has run out");

  const { batch_id } = await world.post("/comparisons", {
    contenders: ["claude", "codex"],
    request: { ...task, allow: ["shell"], verify: "python3 -B -m unittest -q" },
  });
  await visit("comparison", `/batches/${batch_id}`, "2 of 2 completed");
  await visit("batches", "/batches", "2 of 2 completed");

  const id = await world.start({ ...task, approvals: "ask", worktree: true });
  await world.open(page, `/runs/${id}`);
  await button(page, "Allow").click();
  await expect(page.locator("summary", { hasText: "Edit" })).toBeVisible();
  await inspect(page, "approval", "Allow Bash?");
  await visit("runs", "/", "Needs approval");
  await world.open(page, `/runs/${id}`);
  await button(page, "Allow").click();
  await page.locator("summary", { hasText: "Edit" }).click();
  await inspect(page, "run", "1 file changed");
  await visit("changes", `/runs/${id}?tab=changes`, "stats.py");
  await visit("details", `/runs/${id}?tab=details`, "Cache read");
  await visit("usage", "/usage?rehearsals=yes", "Count rehearsals");

  const session = await world.post("/sessions", { resume: id });
  await visit("terminal", `/terminals/${session.id}`, "now averages");
  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "Stop").click();
  await expect(page.getByRole("region", { name: "Last screen" })).toBeVisible();
  await inspect(page, "ended", "Stopped");
  await button(page, "Play the recording").click();
  await inspect(page, "recording", "Show the last screen");
});
