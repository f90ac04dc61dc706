import { expect } from "@playwright/test";
import { longRun, manyRuns } from "./load";
import { button, nodes, status, test, transcript } from "./world";

test("terminals fit, live in tabs, reconnect, and leave a last screen and a recording", async ({ page, world }) => {
  const screen = page.locator(".xterm-rows");
  const open = async () => {
    await world.open(page, "/new?kind=terminal");
    await page.getByRole("radio", { name: "sh", exact: true }).check();
    await button(page, "Open the terminal").click();
    await expect(screen).toContainText(/[#$]/);
  };
  const type = (line: string) => page.keyboard.type(`${line}\n`);
  await open();
  await type("echo first-$((6 * 7))");
  await expect(screen).toContainText("first-42");
  await open();
  await page.setViewportSize({ width: 700, height: 500 });
  await expect(async () => {
    await type("clear; echo rows=$(stty size)");
    await expect(screen).toContainText(`rows=${await screen.locator("> div").count()} `, { timeout: 1000 });
    expect(await screen.locator("> div").count()).toBeLessThan(25);
  }).toPass();
  await page.keyboard.press("Control+]");
  await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("Enter");
  await expect(screen).toContainText("first-42");

  await world.stop();
  await expect(page.getByText("keys are not sent")).toBeVisible();
  await world.serve();
  await expect(page.getByText("keys are not sent")).toBeHidden();
  await expect(screen).toContainText("first-42");
  await type("clear; echo last-$((1 + 1)); exit 3");
  await expect(page.getByText("Exited with 3")).toBeVisible();
  await expect(page.getByRole("region", { name: "Last screen" })).toHaveText("last-2");
  await button(page, "Play the recording").click();
  await expect(screen).toContainText("first-42");
  await expect(screen).toContainText("last-2");
  const [saved] = await Promise.all([page.waitForEvent("download"), button(page, "Download").click()]);
  expect(world.sh(`cat ${await saved.path()}`)).toContain("first-42");
});

test("a comparison stands side by side, and a batch of another process is listed", async ({ page, world }) => {
  await world.open(page, "/new?kind=compare");
  await page.getByLabel("Prompt").fill("Add a file");
  await page.getByRole("checkbox", { name: "Codex codex", exact: true }).check();
  await page
    .getByLabel("Rehearsal script")
    .fill(world.script("write = { path = 'added', content = 'new line' }\nsay = 'Added it.'"));
  await button(page, "Start the comparison").click();
  await expect(page.getByRole("article").getByRole("heading")).toHaveText(["claude", "codex"]);
  await expect(page.getByRole("article").locator(".markdown, .added code")).toHaveText([
    "Added it.",
    "+new line",
    "Added it.",
    "+new line",
  ]);
  await button(page, "Apply").last().click();
  await expect(button(page, "Applied")).toBeVisible();
  expect(world.read("added")).toContain("new line");

  const tasks = Array.from({ length: 20 }, (_, number) => JSON.stringify({ prompt: `echo ${number}` }));
  world.terret("batch", world.file("tasks.jsonl", tasks.join("\n")), "--vendor", "sh", "-j", "1");
  await page.getByRole("link", { name: "Batches" }).click();
  await expect(page.locator("tbody .badge")).toHaveText(["20 of 20 completed", "2 of 2 completed"]);
  await page.getByRole("link", { name: "echo 0" }).click();
  await expect(page.locator("a.run-row .title").first()).toHaveText("echo 19");

  const slow = Array(3).fill({ vendor: "sh", workdir: world.work, prompt: "sleep 600" });
  await world.open(page, `/batches/${(await world.post("/batches", { tasks: slow, concurrency: 1 })).batch_id}`);
  await button(page, "Cancel all").click();
  await expect(page.getByRole("article")).toContainText("Cancelled");
  await expect(status(page)).toHaveText("0 of 3 completed, 2 not started");
});

test("usage is summed by day and vendor, and an unknown cost is not zero", async ({ page, world }) => {
  manyRuns(world, world.run(...world.replay([{ is: "usage", input: 900, output: 100, cost: 0.25 }])), 9, 24);
  world.run(...world.replay([{ is: "usage", input: 1000, output: 1000 }]));
  world.run("claude", "Go.", "--rehearse", world.script("say = 'Hello.'"));
  await world.open(page, "/usage");
  await expect(page.locator("figcaption")).toHaveText(["Tokens 12K", "Cost $2.50"]);
  await expect(page.getByText("The cost leaves out 1 run ")).toBeVisible();
  await page.getByLabel("Period").selectOption("7");
  await page.getByLabel("Count rehearsals").check();
  await expect(page.locator("figcaption")).toHaveText(["Tokens 9.2K", "Cost $1.75"]);
  await expect(page.locator(".chart").first().locator(".bars span")).toHaveCount(8);
});

test("w3: an agent's HTML, script, images and escapes are shown as text", async ({ page, world }) => {
  const hostile = `<script>window.ran = 1</script>\n\n<img src=x onerror="window.ran = 1"> ![tracker](http://127.0.0.1:9/pixel.png) [click](javascript:window.ran=1) \x1b[2J \u202eright`;
  const frames = ["text", "reasoning", "note", "retry", "failed"].map((is) => ({ is, text: hostile }));
  const call = {
    is: "call",
    id: "1",
    name: hostile,
    input: { [hostile]: hostile, constructor: hostile },
    output: hostile,
  };
  const [vendor, prompt] = world.replay([call, { is: "text", text: `${">".repeat(5000)} deep` }, call, ...frames]);
  const id = world.run(
    vendor,
    `: '<img src=x>'; ${prompt}; cp ${world.file("hostile", hostile)} '<img src=x>'`,
    "--worktree",
  );
  await page.setViewportSize({ width: 1280, height: 4000 });
  const foreign = page.locator("main :is(img, script, iframe, [onerror], [href^=javascript])");
  await world.open(page);
  await expect(page.locator("a.run-row")).toContainText("<img src=x>");
  await world.open(page, `/runs/${id}`);
  await expect(page.locator(".outcome")).toContainText("<script>");
  for (const fold of await transcript(page).locator("summary").all()) await fold.click();
  await expect(page.locator(".markdown").last()).toHaveText(
    `<script>window.ran = 1</script><img src=x onerror="window.ran = 1"> ![tracker](http://127.0.0.1:9/pixel.png) click ␛[2J \\u202eright`.replace(
      "><img",
      "> <img",
    ),
    { useInnerText: true },
  );
  expect(await page.locator("main").textContent()).not.toMatch(/\p{Bidi_Control}|[^\P{Cc}\n]/u);
  await expect(foreign).toHaveCount(0);
  await page.getByRole("link", { name: "Changes" }).click();
  await expect(page.locator(".diff .added").first()).toContainText("<script>window.ran = 1</script>");
  await expect(foreign).toHaveCount(0);
  expect(await page.evaluate(() => window.ran)).toBeUndefined();

  // Were any to get in, the policy would stop it. Another page, since a breach fails a test.
  const probe = await page.context().newPage();
  await world.open(probe);
  const breaches = await probe.evaluate(async () => {
    const seen = new Set();
    addEventListener("securitypolicyviolation", (event) => seen.add(event.violatedDirective));
    const image = Object.assign(new Image(), { src: "http://127.0.0.1:9/pixel.png" });
    const attempts = [
      () => image.decode(),
      () => fetch("http://127.0.0.1:9/"),
      async () => Object.assign(document.body, { innerHTML: "<b>" }),
    ];
    await Promise.allSettled(attempts.map((attempt) => attempt()));
    while (seen.size < 3) await new Promise((resume) => setTimeout(resume, 10));
    return [...seen].sort();
  });
  expect(breaches).toEqual(["connect-src", "img-src", "require-trusted-types-for"]);
});

test("100,000 events, one endless reply and 10,000 runs keep the document small", async ({ page, world }) => {
  const toEnd = (name: string, text: string) =>
    expect(async () => {
      await page.getByRole("region", { name }).evaluate((list) => list.scrollTo({ top: list.scrollHeight }));
      await expect(page.getByText(text, { exact: true })).toBeInViewport({ timeout: 300 });
    }).toPass({ intervals: [50] });
  const id = longRun(world, 100_000);
  await world.open(page, `/runs/${id}`);
  await expect(status(page)).toHaveText("Completed");
  await toEnd("Transcript", "Step 24999 looks at file-24999.rs.");
  expect(await nodes(page)).toBeLessThan(1000);

  const lines = Array.from({ length: 50_000 }, (_, number) => ({ is: "text", text: `# line ${number}\n` }));
  await world.open(
    page,
    `/runs/${world.run(...world.replay([{ is: "text", text: "```\n" }, ...lines, { is: "text", text: "```\n\nThe end." }]))}`,
  );
  await toEnd("Transcript", "The end.");
  await expect(page.locator(".markdown pre").last()).toContainText("# line 49999");
  expect(await nodes(page)).toBeLessThan(1000);

  manyRuns(world, id, 10_000);
  await world.open(page);
  await toEnd("Runs", "Task number 0");
  expect(await nodes(page)).toBeLessThan(1000);
});

test("the list keeps its place as runs start and after Back, and drops pruned runs", async ({ page, world }) => {
  manyRuns(world, world.run("sh", "echo first"), 400);
  await world.open(page);
  const [list, row] = [page.getByRole("region", { name: "Runs" }), page.getByText("Task number 150", { exact: true })];
  await expect(async () => {
    await list.evaluate((list) => list.scrollTo({ top: 245 * 41 }));
    await expect(row).toBeInViewport({ timeout: 300 });
  }).toPass();
  const place = await row.boundingBox();
  for (const _ of [1, 2, 3]) world.run("sh", "echo later");
  await expect.poll(() => list.evaluate((list) => list.scrollTop)).toBe(248 * 41);
  await expect.poll(() => row.boundingBox()).toEqual(place);
  await row.click();
  await expect(status(page)).toBeVisible();
  await page.goBack();
  await expect.poll(() => row.boundingBox()).toEqual(place);
  world.terret("prune", "--all");
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  await expect(page.getByText("No runs yet")).toBeVisible();
});
