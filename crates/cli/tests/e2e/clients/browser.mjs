// Opens a report in Chromium, takes the steps on stdin, and prints what each found.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [executablePath, file] = process.argv.slice(2);
const url = pathToFileURL(file).href;
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ offline: true, viewport: { width: 1160, height: 900 } });
const incidents = [];
page.on("request", (request) => request.url() !== url && incidents.push(request.url()));
page.on("pageerror", (error) => incidents.push(error.message));
page.on("console", (message) => incidents.push(message.text()));
page.on("dialog", (dialog) => incidents.push(dialog.message()) && dialog.dismiss());
await page.goto(url);

const found = [];
for await (const [action, selector, value] of JSON.parse(readFileSync(0, "utf8"))) {
  const target = page.locator(selector);
  if (action === "count") found.push(await target.count());
  else if (action === "text") found.push((await target.filter({ visible: true }).allInnerTexts()).join("\n"));
  else await target.first()[action](value);
}
await browser.close();
console.log(JSON.stringify({ found, incidents }));
