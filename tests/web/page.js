// @ts-check
/**
 * Uses the page in Chromium, on the shop of tests/e2e/serving. The arguments are the browser, the address of a `run`,
 * that of a server which asks for a token, and the file of products.
 */

import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { chromium } from "playwright-core";

const MARKUP = "<img src=x onerror=alert(1)>";
const OFFLINE = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

const [executablePath, url, guardedUrl, products] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: OFFLINE });
const page = await browser.newPage({ ignoreHTTPSErrors: true });
page.setDefaultTimeout(120_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
page.on(
  "request",
  (request) => [url, guardedUrl].includes(new URL(request.url()).origin) || faults.push(request.url()),
);

/**
 * @param {string} selector
 * @param {string | RegExp} hasText
 */
function see(selector, hasText) {
  return page.locator(selector, { hasText }).first().waitFor();
}

/** @param {string} sql */
async function run(sql) {
  await page.fill("#sql", sql);
  await page.press("#sql", "Control+Enter");
}

async function aRowHasATimelineAPlotAndASlider() {
  await page.goto(`${url}/#table=catalog&key=lamp`);
  await see('[data-stage="table products"]', "2 rows · 20% unchanged");
  assert.equal(await page.locator(".wires path").count(), 2);
  await see("#timeline li", /2026-03-02 09:00:00.*bob.*price.*10\.50.*12\.25/);
  assert.equal(await page.locator("#plot .dot").count(), 3);
  await see("#row", "price9.00");
  await page.locator("#slider").fill("500");
  await see("#row .changed", "price12.25");
  await see("#plot .label", "price 12.25");
  await page.locator("#slider").fill("1000");
}

async function aChangeAppearsWithoutAReload() {
  const change = {
    id: "lamp",
    seller_id: 1,
    title: "Lamp",
    price: 7,
    updated_by: "cy",
    updated_at: "2026-03-09T09:00:00Z",
  };
  appendFileSync(products, `${JSON.stringify(change)}\n`);
  await see("#timeline .current", /cy.*9\.00.*7\.00/);
  await see('[data-stage="table products"]', "17% unchanged");
}

async function storedTextStaysText() {
  await page.click('[data-stage="table Stock"]');
  await see("#row", "units7");
  await page.selectOption("#table", "products");
  await see("#row", "updated_by");
  await page.fill("#key input", "a/b,c'");
  await page.press("#key input", "Enter");
  await see("#timeline b", MARKUP);
  await page.click("#show-console");
  await run(`SELECT title AS "${MARKUP}" FROM products`);
  await see("#result th", MARKUP);
  await see("#result td", MARKUP);
  await run(`SELECT "${MARKUP}"`);
  await see("#console-note.bad", MARKUP);
  assert.equal(await page.locator("main img").count(), 0);
}

async function theConsoleKeepsDigitsAndStopsQueries() {
  await run("SELECT 9007199254740993 AS n");
  await see("#result td", "9007199254740993");
  await run("SELECT * FROM generate_series(1, 9000000000000000)");
  await see("#console-note", "The first 500 rows");
  await run("SELECT sum(value % 7) FROM generate_series(1, 9000000000000000)");
  await page.click("#stop");
  await see("#console-note", "Stopped.");
  for (const example of await page.locator("#examples button").all()) {
    await example.click();
    await see("#console-note", /rows? in/);
  }
}

async function aTokenIsAskedFor() {
  await page.goto(guardedUrl);
  await page.fill("#token", "sesame");
  await page.press("#token", "Enter");
  await see("#row", "sellerAcme");
}

try {
  await aRowHasATimelineAPlotAndASlider();
  await aChangeAppearsWithoutAReload();
  await storedTextStaysText();
  await theConsoleKeepsDigitsAndStopsQueries();
  await aTokenIsAskedFor();
} finally {
  await browser.close();
  assert.deepEqual(faults, []);
}
