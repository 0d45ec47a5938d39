// @ts-check
/** One row through time. The address names the row, so that it can be shared. */

import * as api from "./api.js";
import { find, html, offer, say } from "./dom.js";
import { cell, instant, json, text } from "./format.js";
import { plot } from "./plot.js";

/** @import { Row, Table } from "./api.js" */

/**
 * A stretch of time in which the row stayed the same. It has no `row` after a delete.
 * @typedef {{from: number, to: number, row?: Row, before?: Row, changed: string[]}} Period
 */

const NEWEST_VERSIONS = 500;

const tableField = find("table", HTMLSelectElement);
const keyFields = find("key", HTMLElement);
const plotted = find("plotted", HTMLSelectElement);
const slider = find("slider", HTMLInputElement);
const note = find("history-note", HTMLElement);
const story = find("story", HTMLElement);
const timeline = find("timeline", HTMLElement);
const chart = find("plot", HTMLElement);

/** @type {Table[]} */
let tables = [];
/** @type {Period[]} */
let periods = [];
/** Where the slider stands. Without it, the view follows the present. @type {{at: number, index: number} | undefined} */
let pinned;
/** The last request, so that a slow answer to an earlier one is dropped. */
let asked = { address: "", changed: -1, isDone: true };
let loaded = "";
/** The key, then the columns that change most. @type {string[]} */
let listed = [];

/** @param {Table[]} known */
export function offerTables(known) {
  tables = known;
  offer(
    tableField,
    tables.map((table) => table.name),
  );
  if (asked.isDone && chosenTable()?.changed !== asked.changed) void load();
}

/** @param {string} table */
export function chooseTable(table) {
  location.hash = new URLSearchParams({ table }).toString();
}

export function chosenTable() {
  const name = new URLSearchParams(location.hash.slice(1)).get("table");
  return tables.find((table) => table.name === name) ?? tables.findLast((table) => table.key.length > 0);
}

async function load() {
  const table = chosenTable();
  if (!table) return;
  const [address, isNew] = [location.hash, location.hash !== asked.address || asked.changed < 0];
  asked = { address, changed: table.changed, isDone: false };
  const request = asked;
  try {
    let key = new URLSearchParams(address.slice(1)).getAll("key");
    if (key.length === 0) key = await anyKey(table);
    if (request !== asked) return;
    if (isNew) showLookup(table, key);
    if (key.length === 0) return show(table, []);
    history.replaceState(null, "", addressOf(table.name, key));
    request.address = location.hash;
    const versions = await api.history(table.name, key, NEWEST_VERSIONS);
    if (request === asked) show(table, versions);
  } catch (error) {
    if (request !== asked) return;
    [story.hidden, loaded] = [true, ""];
    say(note, error);
  } finally {
    request.isDone = true;
  }
}

/** @param {Table} table */
async function anyKey(table) {
  if (table.key.length === 0) return [];
  const [row] = await api.sql(
    `SELECT ${table.key.map(api.quoted).join(", ")} FROM ${api.quoted(table.name)} LIMIT 1`,
    1,
  );
  return row ? table.key.map((column) => text(row[column])) : [];
}

/**
 * @param {string} table
 * @param {string[]} key
 */
function addressOf(table, key) {
  return `#${new URLSearchParams([["table", table], ...key.map((part) => ["key", part])])}`;
}

/**
 * @param {Table} table
 * @param {string[]} key
 */
function showLookup(table, key) {
  [tableField.value, pinned, loaded] = [table.name, undefined, ""];
  const field = (/** @type {string} */ column, /** @type {number} */ at) =>
    html(
      "label",
      { class: "wide" },
      column,
      html("input", { value: key[at] ?? "", required: "", spellcheck: "false" }),
    );
  keyFields.replaceChildren(...table.key.map(field));
}

/**
 * @param {Table} table
 * @param {Row[]} versions
 */
function show(table, versions) {
  if (loaded === json(versions)) return;
  if (!loaded) plotted.replaceChildren();
  loaded = json(versions);
  periods = periodsOf(table, versions);
  story.hidden = periods.length === 0;
  if (story.hidden) return say(note, `${table.name} has no such row, and its history shows none.`);
  say(note, versions.length >= NEWEST_VERSIONS ? `These are the newest ${versions.length} versions.` : "");

  const changes = (/** @type {string} */ name) => periods.filter((period) => period.changed.includes(name)).length;
  const isNumber = (/** @type {string} */ name) => versions.some((row) => row[name] instanceof api.Exact);
  const numbers = table.columns.map(({ name }) => name).filter((name) => isNumber(name) && !table.key.includes(name));
  offer(
    plotted,
    numbers.sort((a, b) => changes(b) - changes(a)),
  );
  // The actor's own column, and a time that moves with every change, would crowd out what was changed.
  const updates = periods.filter((period) => period.before);
  const routine = table.columns
    .filter(({ name, type }) =>
      updates.every(
        ({ row, changed }) => row?.[name] === row?._actor || (type.startsWith("TIMESTAMP") && changed.includes(name)),
      ),
    )
    .map(({ name }) => name);
  timeline.replaceChildren(...periods.map((period, index) => entry(period, index, routine)).reverse());
  const rank = (/** @type {string} */ name) =>
    table.key.includes(name) ? Infinity : routine.includes(name) ? 0.5 : changes(name);
  listed = table.columns.map(({ name }) => name).sort((a, b) => rank(b) - rank(a) || 0);
  draw();
}

/**
 * @param {Table} table
 * @param {Row[]} versions
 */
function periodsOf(table, versions) {
  const time = (/** @type {unknown} */ value) => (value === null ? Infinity : Date.parse(String(value)));
  return versions.flatMap((row, at) => {
    const [previous, next] = [versions[at - 1], versions[at + 1]];
    const before = previous?._valid_to === row._valid_from ? previous : undefined;
    const changed = table.columns
      .map(({ name }) => name)
      .filter((name) => before && json(before[name]) !== json(row[name]));
    /** @type {Period[]} */
    const found = [{ from: time(row._valid_from), to: time(row._valid_to), row, before, changed }];
    if (row._valid_to !== null && row._valid_to !== next?._valid_from) {
      found.push({ from: time(row._valid_to), to: time(next?._valid_from ?? null), changed: [] });
    }
    return found;
  });
}

/**
 * @param {Period} period
 * @param {number} index
 * @param {string[]} routine Columns that are shown only if nothing else has changed.
 */
function entry({ from, row, before, changed }, index, routine) {
  const notable = changed.filter((name) => !routine.includes(name));
  const change = (/** @type {string} */ name) =>
    html(
      "span",
      { class: "change" },
      html("span", {}, name),
      cell("del", before?.[name]),
      "→",
      cell("ins", row?.[name]),
    );
  const isCutOff = index === 0 && note.textContent !== "";
  const event = row ? (isCutOff ? "oldest version shown" : "created") : "deleted";
  const button = html(
    "button",
    {},
    html("span", { class: "when" }, html("time", {}, instant(from)), html("b", {}, text(row?._actor ?? ""))),
    html(
      "span",
      { class: "what" },
      ...(before ? (notable.length > 0 ? notable : changed).map(change) : [html("span", { class: "change" }, event)]),
    ),
  );
  button.addEventListener("click", () => {
    pinned = { at: from, index };
    draw();
  });
  return html("li", {}, button);
}

/** Leaves room after the last change, so that its value can be seen to hold. */
function range() {
  const [start, last] = [periods[0].from, periods[periods.length - 1].from];
  return { start, end: last + Math.max((last - start) / 10, 1000) };
}

function draw() {
  if (story.hidden || chart.clientWidth === 0) return;
  const { start, end } = range();
  const index = Math.min(pinned?.index ?? Infinity, periods.length - 1);
  const [at, { row, changed }, column] = [Math.max(start, pinned?.at ?? end), periods[index], plotted.value];
  const when = pinned ? `${instant(at)} UTC` : "now";
  slider.valueAsNumber = (Number(slider.max) * (at - start)) / (end - start);
  slider.setAttribute("aria-valuetext", when);
  find("instant", HTMLElement).textContent = when;

  const steps = periods.map(({ from, to, row }) => ({ from, to, value: parseFloat(text(row?.[column] ?? null)) }));
  const label = row && column ? `${column} ${text(row[column])}` : "";
  chart.replaceChildren(plot(steps, { start, end, at, label, width: chart.clientWidth }));
  [...timeline.children].reverse().forEach((item, place) => {
    item.className = place === index ? "current" : place > index ? "later" : "";
  });
  const fields = listed.map((name) =>
    html(
      "div",
      { class: changed.includes(name) ? "changed" : "" },
      html("dt", {}, name),
      cell("dd", row?.[name] ?? null),
    ),
  );
  find("row", HTMLElement).replaceChildren(...(row ? fields : [html("p", { class: "null" }, "It had been deleted.")]));
}

slider.addEventListener("input", () => {
  const { start, end } = range();
  const at = start + ((end - start) * slider.valueAsNumber) / Number(slider.max);
  pinned = slider.value === slider.max ? undefined : { at, index: periods.findLastIndex(({ from }) => from <= at) };
  draw();
  const current = timeline.querySelector(".current");
  if (current instanceof HTMLElement) {
    const above = current.previousElementSibling;
    timeline.scrollTop = (
      above instanceof HTMLElement && above.offsetHeight < timeline.clientHeight / 2 ? above : current
    ).offsetTop;
  }
});
find("lookup", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = addressOf(
    tableField.value,
    [...keyFields.querySelectorAll("input")].map((input) => input.value),
  );
});
tableField.addEventListener("change", () => chooseTable(tableField.value));
plotted.addEventListener("change", draw);
addEventListener("hashchange", load);
new ResizeObserver(draw).observe(chart);
