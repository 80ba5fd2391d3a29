// For `make bench-commands`: node time-pages.js ORIGIN ADDRESS...
//
// Times a fresh load of each page in the console's navigation and of each address, and prints a JSON
// array of [address, { Ok: seconds } | { Err: why }]. An address without "#" is only fetched.

import { launchBrowser } from "./stage.js";

const [origin, ...addresses] = process.argv.slice(2);
const browser = await launchBrowser();
const context = await browser.newContext({ baseURL: origin });
context.setDefaultTimeout(120_000);
// The page times itself, because Playwright's waits look only at intervals.
await context.addInitScript(() => {
  new MutationObserver(() => {
    if (document.querySelector("main h1")) window.drawnAfterMs ??= performance.now();
  }).observe(document, { childList: true, subtree: true });
});

async function draw(page, address) {
  await page.goto(address, { waitUntil: "commit" });
  await page.locator("main h1").waitFor({ state: "attached" });
  const alerts = await page.locator("main [role=alert]").allTextContents();
  if (alerts.length) throw new Error(alerts.join(" "));
  return page.evaluate(() => window.drawnAfterMs);
}

async function download(page, address) {
  const started = performance.now();
  const response = await page.request.get(address);
  if (!response.ok()) throw new Error(await response.text());
  return performance.now() - started;
}

async function time(address) {
  const page = await context.newPage();
  const outcome = await (address.includes("#") ? draw : download)(page, address).then(
    (ms) => ({ Ok: ms / 1000 }),
    (error) => ({ Err: error.message }),
  );
  await page.close();
  return [address, outcome];
}

try {
  const first = await context.newPage();
  await first.goto("/#/audit");
  await first.locator("main h1").waitFor();
  const links = await first.locator("aside a").evaluateAll((all) => all.map((it) => it.getAttribute("href")));
  await first.close();
  const timings = [];
  for (const address of new Set([...links.map((link) => `/${link}`), ...addresses])) {
    timings.push(await time(address));
  }
  console.log(JSON.stringify(timings));
} finally {
  await browser.close();
}
