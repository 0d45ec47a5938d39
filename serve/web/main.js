// @ts-check
/** Polls the status, and hands it to the parts of the page. */

import * as api from "./api.js";
import { offerExamples } from "./console.js";
import { showDataflow } from "./dataflow.js";
import { find, say } from "./dom.js";
import { count, span } from "./format.js";
import { chooseTable, chosenTable, offerTables } from "./history.js";

const POLL_MS = 1000;
const VIEWS = ["history", "console"];

const pulse = find("pulse", HTMLElement);
const login = find("login", HTMLFormElement);

let latest = 0;

/** @param {string} chosen */
function showView(chosen) {
  for (const view of VIEWS) {
    find(view, HTMLElement).hidden = view !== chosen;
    find(`show-${view}`, HTMLElement).ariaPressed = String(view === chosen);
  }
  const table = chosenTable();
  if (table) offerExamples(table, latest || Date.now());
}

async function poll() {
  try {
    const status = await api.status();
    const age = (Date.parse(status.now) - Date.parse(status.committed_at)) / 1000;
    say(pulse, `Commit ${count(status.commit)}, ${span(age)} ago`);
    [login.hidden, find("main", HTMLElement).hidden] = [true, false];
    showDataflow(status, (table) => {
      chooseTable(table);
      showView("history");
    });
    latest = Math.max(0, ...status.tables.map((table) => Date.parse(table.complete_through ?? "") || 0));
    offerTables(status.tables);
  } catch (error) {
    login.hidden = !(error instanceof api.NeedsToken);
    if (!login.hidden) say(pulse, "Not signed in");
    else say(pulse, error instanceof TypeError ? new Error("The server does not answer") : error);
  }
}

for (const view of VIEWS) find(`show-${view}`, HTMLElement).addEventListener("click", () => showView(view));
login.addEventListener("submit", (event) => {
  event.preventDefault();
  api.useToken(find("token", HTMLInputElement).value);
  login.reset();
});

for (;;) {
  if (!document.hidden) await poll();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
