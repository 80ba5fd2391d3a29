// A real broker on free loopback ports, and a headless browser pointed at its console.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const built = (path) => fileURLToPath(new URL(`../../target/${path}`, import.meta.url));
const BINARY = process.env.HALFMOON_BIN ?? built("debug/halfmoon");
const PATIENCE_MS = 90_000;

export async function eventually(what, hasHappened) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await hasHappened())) {
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(100);
  }
}

export const launchBrowser = () =>
  chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });

export async function setStage(moreFlags = "") {
  const dir = await mkdtemp(join(tmpdir(), "halfmoon-console-"));
  const children = [];
  const start = (program, args) => {
    const child = spawn(program, args, { stdio: ["ignore", "pipe", "inherit"] });
    const running = { output: "", child };
    child.stdout.on("data", (text) => {
      running.output += text;
    });
    process.on("exit", () => child.kill());
    children.unshift({ child, ended: once(child, "exit") });
    return running;
  };

  const browser = await launchBrowser();
  const flags =
    "--namesrv-port 0 --broker-port 0 --grpc-port 0 --http-port 0 --first-check 1s --check-interval 1s --max-checks 2 --log error";
  const secret = join(dir, "secret");
  await writeFile(secret, "s".repeat(32));
  const serve = async (more) => {
    const files = ["--data-dir", join(dir, `${children.length}`), "--cluster-secret-file", secret];
    const node = start(BINARY, ["serve", ...files, ...`${flags} ${more}`.trim().split(" ")]);
    await eventually("the broker", () => /--api \S+\n/.test(node.output));
    return node;
  };
  const broker = await serve(moreFlags);
  const [server, api] = ["server", "api"].map((flag) => broker.output.match(`--${flag} (\\S+)`)[1]);
  const env = { ...process.env, HALFMOON_SERVER: server, HALFMOON_API: api };

  const context = await browser.newContext({ baseURL: `http://${api}` });
  context.setDefaultTimeout(PATIENCE_MS);
  return {
    context,
    serve,
    origin: `http://${api}`,
    halfmoon: (args, input) => execFileSync(BINARY, args, { env, input, encoding: "utf8", stdio: "pipe" }),
    halfmoonAs: (HALFMOON_USER, HALFMOON_SECRET, args) =>
      execFileSync(BINARY, args, {
        env: { ...env, HALFMOON_USER, HALFMOON_SECRET },
        encoding: "utf8",
        stdio: "pipe",
      }),
    get: async (path) => (await fetch(`http://${api}/api/${path}`)).json(),
    openShop: () => start(built("debug/examples/troubled_shop"), [server]),
    async strike() {
      await browser.close();
      for (const { child, ended } of children) {
        child.kill();
        await ended;
      }
      await rm(dir, { recursive: true });
    },
  };
}
