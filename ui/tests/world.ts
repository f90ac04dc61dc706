// A throwaway home, store and repository, with a real `terret serve` in it.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { test as base, expect, type Page } from "@playwright/test";

export const TARGET = resolve(import.meta.dirname, "../../target");

const output = (program, args, options = {}) =>
  execFileSync(program, args, { encoding: "utf8", stdio: "pipe", ...options });

export class World {
  root = mkdtempSync("/var/tmp/terret-ui-");
  work = join(this.root, "project");
  env: Record<string, string>;
  url = "";
  link = "";
  server?: ChildProcess;

  constructor(readonly program: string) {
    const [bin, home] = [join(this.root, "bin"), join(this.root, "home")];
    for (const folder of [bin, home, this.work]) mkdirSync(folder);
    // Only the pinned CLIs, and no version manager's shims, which need the user's home.
    for (const cli of ["claude", "codex"]) symlinkSync(join(TARGET, "clis/node_modules/.bin", cli), join(bin, cli));
    symlinkSync(process.execPath, join(bin, "node"));
    symlinkSync(output("python3", ["-c", "import sys; print(sys.executable)"]).trim(), join(bin, "python3"));
    this.env = { PATH: `${bin}:/usr/bin:/bin`, HOME: home, LANG: "C.UTF-8", TERRET_HOME: join(this.root, "state") };
    this.file("home/.config/terret/config.toml", readFileSync(join(import.meta.dirname, "vendors.toml"), "utf8"));
    this.file("project/notes.txt", "one\ntwo\n");
    this.sh("git init -q . && git add . && git -c user.name=Tester -c user.email=tester@example.com commit -qm first");
  }

  file(name: string, content: string): string {
    const path = join(this.root, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
    return path;
  }

  read(name: string) {
    return existsSync(join(this.work, name)) ? readFileSync(join(this.work, name), "utf8") : undefined;
  }

  /** One step a line, as the inside of an inline table. */
  script(steps: string): string {
    const tables = steps
      .trim()
      .split("\n")
      .map((step) => `{ ${step} }`);
    return this.file(`script-${crypto.randomUUID()}.toml`, `step = [${tables.join(",\n")}]`);
  }

  /** The arguments with which the vendor `replay` gives these events. */
  replay(frames: object[]): string[] {
    return [
      "replay",
      `cat ${this.file(`frames-${crypto.randomUUID()}`, frames.map((frame) => JSON.stringify(frame)).join("\n"))}`,
    ];
  }

  sh(script: string): string {
    return output("sh", ["-c", script], { env: this.env, cwd: this.work });
  }

  terret(...args: string[]): string {
    return output(this.program, args, { env: this.env, cwd: this.work, maxBuffer: 1 << 30 });
  }

  /** Runs in a process of its own, and returns the run's id, however it ends. */
  run(...args: string[]): string {
    try {
      this.terret("run", ...args);
    } catch (error) {
      if (error.status === 2) throw error;
    }
    return JSON.parse(this.terret("runs", "-n", "1", "-o", "json"))[0].run_id;
  }

  async post(path: string, body: object) {
    const headers = { Authorization: `Bearer ${this.link.split("token=")[1]}`, "Content-Type": "application/json" };
    const response = await fetch(`${this.url}/api/cli${path}`, { method: "POST", headers, body: JSON.stringify(body) });
    const text = await response.text();
    expect(response.ok, text).toBe(true);
    return text && JSON.parse(text);
  }

  async start(request: object): Promise<string> {
    return (await this.post("/runs", { vendor: "claude", workdir: this.work, ...request })).run_id;
  }

  /** A second start has the same port and, with `keepsToken`, the same token. */
  async serve({ keepsToken = true } = {}) {
    const token = keepsToken ? this.link.split("token=")[1] : undefined;
    const args = ["serve", "--port", this.url ? new URL(this.url).port : "0"];
    this.server = spawn(this.program, args, {
      env: { ...this.env, TERRET_TOKEN: token },
      cwd: this.work,
      stdio: ["ignore", "pipe", "ignore"],
    });
    const printed = `${await once(this.server.stdout, "data")}`.trim();
    if (!token) [this.link, this.url] = [printed, new URL(printed).origin];
  }

  async stop() {
    this.server?.kill();
    if (this.server?.exitCode === null) await once(this.server, "exit");
  }

  /** Signs in by the printed link, at this path. */
  async open(page: Page, path = "/") {
    await page.goto(this.link.replace("/#", `${path}#`));
  }

  async remove() {
    await this.stop();
    for (const { id } of JSON.parse(this.terret("session", "list", "-o", "json"))) this.terret("session", "stop", id);
    rmSync(this.root, { recursive: true, maxRetries: 5 });
  }
}

/** Every test also fails on an error in the page, a breach of its policy, or a request to another host. */
export const test = base.extend<{ world: World }>({
  world: async ({ page }, use, { project }) => {
    const world = new World(join(TARGET, project.name === "bench" ? "release" : "debug", "terret"));
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(`${error.stack}`));
    page.on(
      "console",
      (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    page.on("request", (request) => request.url().includes(world.url) || faults.push(request.url()));
    await world.serve();
    await use(world);
    await world.remove();
    expect(faults).toEqual([]);
  },
});

export const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });
export const transcript = (page: Page) => page.getByRole("region", { name: "Transcript" });
export const status = (page: Page) => page.locator(".heading .badge");
export const nodes = (page: Page) => page.evaluate(() => document.querySelectorAll("*").length);
