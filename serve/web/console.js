// @ts-check
/** The SQL console. */

import * as api from "./api.js";
import { find, html, say } from "./dom.js";
import { cell, count, instant } from "./format.js";

/** @import { Row, Table } from "./api.js" */

const SHOWN_ROWS = 500;

const form = find("query", HTMLFormElement);
const editor = find("sql", HTMLTextAreaElement);
const stop = find("stop", HTMLButtonElement);
const note = find("console-note", HTMLElement);
const result = find("result", HTMLElement);

let running = new AbortController();

/**
 * @param {Table} table
 * @param {number} latest The time of the latest change to any table.
 */
export function offerExamples(table, latest) {
  const name = /^[a-z_]\w*$/i.test(table.name) ? table.name : api.quoted(table.name);
  const literal = `'${table.name.replaceAll("'", "''")}'`;
  const dayBefore = instant(latest - 86_400_000);
  const examples = {
    "Latest changes": `SELECT * FROM changes(${literal})\nWHERE _at > TIMESTAMP '${dayBefore}' AND _op = 'update'\nORDER BY _at DESC LIMIT 100`,
    "A day earlier": `SELECT * FROM ${name} FOR SYSTEM_TIME AS OF TIMESTAMP '${dayBefore}'\nLIMIT 100`,
    "What differs since": `SELECT _column, count(*) AS cells\nFROM diff(${literal}, TIMESTAMP '${dayBefore}', now())\nGROUP BY _column ORDER BY cells DESC`,
    "Set aside": "SELECT * FROM system.rejects",
  };
  const buttons = Object.entries(examples).map(([title, sql]) => {
    const button = html("button", { type: "button" }, title);
    button.addEventListener("click", () => {
      editor.value = sql;
      form.requestSubmit();
    });
    return button;
  });
  find("examples", HTMLElement).replaceChildren(...buttons);
  editor.value ||= examples["Latest changes"];
}

async function run() {
  running.abort();
  const [own, started] = [(running = new AbortController()), performance.now()];
  stop.hidden = false;
  result.replaceChildren();
  say(note, "Running…");
  try {
    const rows = await api.sql(editor.value, SHOWN_ROWS + 1, own.signal);
    const size =
      rows.length > SHOWN_ROWS ? `The first ${SHOWN_ROWS} rows` : `${rows.length} row${rows.length === 1 ? "" : "s"}`;
    say(note, `${size} in ${count(performance.now() - started)} ms`);
    if (rows.length > 0) result.replaceChildren(grid(rows.slice(0, SHOWN_ROWS)));
  } catch (error) {
    if (own === running) say(note, own.signal.aborted ? "Stopped." : error);
  }
  if (own === running) stop.hidden = true;
}

/** @param {Row[]} rows */
function grid(rows) {
  const names = Object.keys(rows[0]);
  const heading = (/** @type {string} */ name) =>
    html("th", { class: rows.some((row) => row[name] instanceof api.Exact) ? "number" : "" }, name);
  const line = (/** @type {Row} */ row) => html("tr", {}, ...names.map((name) => cell("td", row[name])));
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ...names.map(heading))),
    html("tbody", {}, ...rows.map(line)),
  );
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  void run();
});
editor.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
stop.addEventListener("click", () => running.abort());
