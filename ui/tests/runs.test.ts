import { expect } from "@playwright/test";
import { button, status, test, transcript } from "./world";

test("sign in, start a run, approve a tool, reload in mid-run, read the diff and apply it", async ({ page, world }) => {
  const script = world.script(`
    think = 'Private thoughts.', say = 'I will **look** first.', read = 'notes.txt'
    run = 'python3 -c "print(6 * 7)"'
    edit = { path = 'notes.txt', old = 'two', new = 'three' }
    run = 'python3 -c "print(0)"'
    say = 'All done.'`);
  await page.goto(world.link);
  await expect(page.getByText("No runs yet")).toBeVisible();
  expect(page.url()).toBe(`${world.url}/`);
  await page.getByRole("link", { name: "New run" }).click();
  await expect(page.getByText("npm install -g @google/gemini-cli")).toBeVisible();
  await page.getByLabel("Prompt").fill("Mend the notes");
  await page.getByLabel("Rehearsal script").fill(script);
  await page.getByLabel("Token limit").fill("50000");
  await page.getByLabel("Work in a private copy").check();
  await button(page, "Start the run").click();

  const question = page.getByRole("region", { name: "Approval", exact: true });
  await expect(question).toContainText("print(6 * 7)");
  await expect(page).toHaveTitle("(1) Terret");
  const before = await transcript(page).locator(".markdown, summary code").allTextContents();
  await page.getByLabel("Follow-up").fill("A draft");
  await page.reload();
  await expect(status(page)).toHaveText("Needs approval");
  await expect(transcript(page).locator(".markdown, summary code")).toHaveText(before);
  await expect(page.getByLabel("Follow-up")).toHaveValue("A draft");
  await button(page, "Allow").click();
  await expect(question).toContainText("print(0)");
  await page.getByLabel("Reason for denying").fill("Not that one");
  await button(page, "Deny").click();

  await expect(status(page)).toHaveText("Completed");
  await expect(page).toHaveTitle("Terret");
  await expect(transcript(page).locator(".markdown")).toHaveText(["I will look first.", "All done."]);
  await expect(page.getByText("Private thoughts.")).toBeHidden();
  for (const fold of await transcript(page).locator("summary").all()) await fold.press("Enter");
  for (const text of ["Private thoughts.", "42", "Not that one"]) await expect(transcript(page)).toContainText(text);
  await expect(page.locator(".meter", { hasText: "Tokens" })).toHaveText("Tokens950 of 50K");
  await expect(page.getByRole("figure")).toContainText(/Model.*Approval/);

  await page.getByRole("link", { name: "Changes" }).click();
  await expect(page.locator(".diff :is(.file, .removed, .added)")).toHaveText(["notes.txt", "2-two", "2+three"]);
  expect(world.read("notes.txt")).toBe("one\ntwo\n");
  await button(page, "Apply").click();
  await expect(button(page, "Applied")).toBeDisabled();
  expect(world.read("notes.txt")).toBe("one\nthree\n");

  await page.getByRole("link", { name: "Run again" }).click();
  await expect(page.getByLabel("Prompt")).toHaveValue("Mend the notes");
  await button(page, "Start the run").click();
  await expect(question).toBeVisible();
  await button(page, "Cancel").click();
  await expect(status(page)).toHaveText("Cancelled");
});

test("a conversation is steered, resumed and taken over in a terminal", async ({ page, world }) => {
  const rehearse = world.script(`
    say = 'Starting.', run = 'python3 -c "import time; time.sleep(600)"'
    say = 'Second reply.'
    say = 'Third reply.'
    say = 'Typed reply.'`);
  await world.open(
    page,
    `/runs/${await world.start({ prompt: "First", rehearse, conversation: true, allow: ["shell"] })}`,
  );
  const send = async (text: string) => {
    await page.getByLabel("Follow-up").fill(text);
    await page.keyboard.press("Control+Enter");
  };
  await expect(transcript(page)).toContainText("Running a tool");
  await send("Second");
  await expect(page.locator(".is-queued")).toHaveText("QueuedSecond");
  await button(page, "Interrupt").click();
  await button(page, "Finish").click();
  await expect(status(page)).toHaveText("Completed");
  await page.reload();
  await expect(transcript(page).locator(".message, .markdown, .warning")).toHaveText([
    "First",
    "Starting.",
    "Interrupted.",
    "Second",
    "Second reply.",
  ]);

  await send("Third");
  await expect(transcript(page).locator(".message, .markdown")).toHaveText(["Third", "Third reply."]);
  await expect(button(page, "Finish")).toBeVisible();
  await button(page, "Take over in a terminal").click();
  const screen = page.locator(".xterm-rows");
  await expect(screen).toContainText("Third reply.");
  await page.keyboard.type("typed wörds");
  await expect(screen).toContainText("typed wörds");
  await expect(async () => {
    await page.keyboard.press("Enter");
    await expect(screen).toContainText("Typed reply.", { timeout: 3000 });
  }).toPass();
});

test("a dropped connection loses and repeats nothing", async ({ page, world }) => {
  const say = (text: string) => `echo '{"is": "text", "text": "${text} "}'`;
  const gate = (name: string) => `until [ -e ${name} ]; do sleep 0.05; done`;
  const prompt = world.file(
    "prompt",
    [say("one"), gate("a"), say("two"), "touch said", gate("b"), say("three")].join("\n"),
  );
  world.sh(`${world.program} run replay < ${prompt} > /dev/null 2>&1 &`);
  await world.open(page);
  await page.locator("a.run-row").click();
  await expect(page.locator(".markdown")).toHaveText("one");
  await world.stop();
  await expect(page.getByText("Reconnecting to the server")).toBeVisible();
  world.sh(`touch a; ${gate("said")}`);
  await world.serve();
  await expect(page.locator(".markdown")).toHaveText("one two");
  world.sh("touch b");
  await expect(status(page)).toHaveText("Completed");
  await expect(page.locator(".markdown")).toHaveText("one two three");

  await world.stop();
  await world.serve({ keepsToken: false });
  await expect(page.getByRole("alert")).toContainText("did not accept the token");
  await page.getByLabel("Link or token").fill(world.link);
  await page.keyboard.press("Enter");
  await expect(page.locator(".markdown")).toHaveText("one two three");
});

test("the list is live, filters and searches, and a waiting run raises a notification", async ({ page, world }) => {
  await page.addInitScript(() => {
    window.raised = [];
    window.Notification = class {
      static permission = "granted";
      constructor(title, { body }) {
        window.raised.push(`${title}: ${body}`);
      }
      close() {}
    };
  });
  await world.open(page);
  await expect(page.getByText("No runs yet")).toBeVisible();
  world.run("sh", "echo first\n# a needle");
  world.run("sh", "false second");
  await world.start({ prompt: "third", approvals: "ask", rehearse: world.script("run = 'python3 -c 1'") });
  const titles = page.locator("a.run-row .title");
  await expect(page.locator("a.run-row .badge")).toHaveText(["Needs approval", "Failed", "Completed"]);
  await expect(page.locator(".is-asking .title")).toHaveText("third");
  expect(await page.evaluate(() => window.raised)).toEqual(["claude needs an approval: third"]);

  await page.getByLabel("Vendor").selectOption("sh");
  await expect(titles).toHaveText(["false second", "echo first"]);
  await page.getByLabel("Search").fill("NEEDLE");
  await expect(titles).toHaveText(["echo first"]);
  await page.reload();
  await page.getByLabel("Status").selectOption("Failed");
  await page.getByRole("link", { name: "Clear the filters" }).click();
  await expect(titles).toHaveCount(3);
});

test("a refusal appears at its field", async ({ page, world }) => {
  await world.open(page, "/new");
  const refused = async (label: string, words: RegExp) => {
    await button(page, "Start the run").click();
    await expect(page.getByLabel(label, { exact: true })).toHaveAccessibleDescription(words);
    await expect(page.getByLabel(label, { exact: true })).toBeFocused();
    await expect(page.getByRole("alert")).toHaveCount(1);
  };
  await refused("Prompt", /it is empty/);
  await page.getByLabel("Prompt").fill("Go.");
  await page.getByLabel("Rehearsal script").fill("absent.toml");
  await refused("Rehearsal script", /cannot be read/);
  await page.getByLabel("Rehearsal script").fill(world.script("say = 'Hello.'"));
  await page.getByRole("radio", { name: "Codex codex", exact: true }).check();
  await page.getByLabel("Cost limit").fill("1.5");
  await refused("Cost limit, in dollars", /no price/);
  await page.getByLabel("Directory").fill("/no/such/place");
  await refused("Directory", /No such file/);
});

test("what narrows a run is never dropped unseen, and what is taken away stays away", async ({ page, world }) => {
  const rehearse = world.script("say = 'One.'\nsay = 'Two.'");
  const flags = ["--allow", "shell", "--worktree", "--fail-on-denied", "--env", "ONLY_THERE=1", "--rehearse", rehearse];
  await world.open(page, `/runs/${world.run("claude", "First", ...flags, "--", "--disallowedTools=WebFetch")}`);
  const sentBy = async (name: string) => {
    const [request] = await Promise.all([page.waitForRequest("**/api/cli/runs"), button(page, name).click()]);
    await expect(status(page)).toHaveText("Completed");
    return request.postDataJSON();
  };
  page.once("dialog", (dialog) => dialog.message().includes("ONLY_THERE") && dialog.accept());
  await page.getByLabel("Follow-up").fill("Second");
  expect(await sentBy("Send")).toMatchObject({ fail_on_denied: true, vendor_args: ["--disallowedTools=WebFetch"] });
  await expect(transcript(page)).toContainText("Two.");

  await page.getByRole("link", { name: "Run again" }).click();
  await page.getByLabel("Allow unasked").fill("");
  await page.getByRole("radio", { name: "Terminal" }).check();
  await page.getByLabel("fail_on_denied").uncheck();
  await button(page, "Open the terminal").click();
  await expect(page.getByLabel("Work in a private copy")).toHaveAccessibleDescription(/cannot be enforced/);
  await page.getByRole("radio", { name: "Comparison" }).check();
  await page.getByLabel("Access").selectOption("Read only");
  await page.getByRole("checkbox", { name: "sh", exact: true }).check();
  await button(page, "Start the comparison").click();
  await expect(page.getByLabel("Access")).toHaveAccessibleDescription(/no access levels/);
  await page.getByRole("radio", { name: "Run", exact: true }).check();
  const again = await sentBy("Start the run");
  expect([again.resume, again.allow, again.fail_on_denied]).toEqual([undefined, [], undefined]);
});

test("a long question can be read and denied on a phone, and an unsent message says so", async ({ page, world }) => {
  await page.setViewportSize({ width: 375, height: 600 });
  const rehearse = world.script(`run = "python3 -c 1${"\\n".repeat(60)}python3 -c 2"\nstall = '600s'`);
  await world.open(page, `/runs/${await world.start({ prompt: "Go.", rehearse, approvals: "ask" })}`);
  await expect(page.getByText("there is more")).toBeVisible();
  await expect(button(page, "Deny")).toBeInViewport({ ratio: 1 });
  await page.getByLabel("Reason for denying").press("Enter");
  await page.getByLabel("Follow-up").fill("Never read");
  await button(page, "Send").click();
  await expect(page.locator(".is-queued")).toBeVisible();
  await button(page, "Cancel").click();
  await expect(page.locator(".warning").last()).toContainText("before this message had its turn:\nNever read");
});
