// @ts-check
/** The pipeline as cards from left to right, with rates worked out from the last few polls. */

import { find, html, svg } from "./dom.js";
import { count, instant, span } from "./format.js";

/** @import { Sink, Status, Table } from "./api.js" */

/**
 * What a card shows of a table or a sink.
 * @typedef {object} Stage
 * @property {string} id
 * @property {string} name
 * @property {string} kind
 * @property {string} about
 * @property {string[]} inputs
 * @property {number} done What its rate counts.
 * @property {string} unit
 * @property {string} totals
 * @property {number} rejected
 * @property {string | null} error
 * @property {Health} health
 *
 * @typedef {[tone: string, words: string]} Health
 */

const KEPT_POLLS = 40;
/** Commits and polls are out of step, so one poll's rate would jump about. */
const RATE_POLLS = 4;
const LATE_SECONDS = 5;
/** @type {Health} */
const CAUGHT_UP = ["good", "caught up"];

const section = find("dataflow", HTMLElement);
const wires = svg("svg", { class: "wires", "aria-hidden": "true" });
const columns = html("div", { class: "columns" });
section.append(wires, columns);

/** @type {Map<string, {samples: {at: number, done: number}[], rates: number[], card: HTMLElement}>} */
const known = new Map();
let shape = "";

/**
 * @param {Status} status
 * @param {(table: string) => void} choose
 */
export function showDataflow(status, choose) {
  const now = Date.parse(status.now);
  const stages = [...status.tables.map((table) => ofTable(table, now)), ...status.sinks.map(ofSink)];
  const newShape = JSON.stringify(stages.map((stage) => [stage.id, stage.inputs]));
  if (newShape !== shape) layOut(stages, choose);
  shape = newShape;
  for (const stage of stages) update(stage, now);
  drawWires(stages);
}

/**
 * @param {Table} table
 * @param {number} now
 * @returns {Stage}
 */
function ofTable(table, now) {
  const isSource = table.inputs.length === 0;
  const through = table.complete_through === null ? now : Date.parse(table.complete_through);
  const unchanged =
    isSource && table.read > 0 ? ` · ${Math.round((100 * table.unchanged) / table.read)}% unchanged` : "";
  return {
    ...table,
    id: `table ${table.name}`,
    about: `Complete through ${instant(through)} UTC\n\n${table.definition}`,
    inputs: table.inputs.map((input) => `table ${input}`),
    done: isSource ? table.read : table.changed,
    unit: isSource ? "records/s" : "changes/s",
    totals: `${count(table.rows)} rows${unchanged}`,
    health: healthOf(table, (now - through) / 1000),
  };
}

/**
 * The age of the latest change is lag only while more is waiting.
 * @param {Table} table
 * @param {number} age
 * @returns {Health}
 */
function healthOf({ inputs, backlog }, age) {
  if (inputs.length > 0) return backlog ? ["late", "catching up"] : CAUGHT_UP;
  if (backlog === null) return ["null", `last change ${span(age)} ago`];
  return backlog > 0 ? behind(age) : CAUGHT_UP;
}

/**
 * @param {number} seconds
 * @returns {Health}
 */
function behind(seconds) {
  return [seconds < LATE_SECONDS ? "good" : "late", `${span(seconds)} behind`];
}

/**
 * @param {Sink} sink
 * @returns {Stage}
 */
function ofSink(sink) {
  return {
    ...sink,
    id: `sink ${sink.name}`,
    kind: "sink",
    about: sink.destination,
    inputs: sink.input === null ? [] : [`table ${sink.input}`],
    done: sink.sent,
    unit: "writes/s",
    totals: `${count(sink.sent)} sent`,
    health: sink.lag_seconds > 0 ? behind(sink.lag_seconds) : CAUGHT_UP,
  };
}

/**
 * @param {Stage[]} stages Each follows its inputs.
 * @param {(table: string) => void} choose
 */
function layOut(stages, choose) {
  /** @type {Map<string, number>} */
  const depths = new Map();
  known.clear();
  columns.replaceChildren();
  for (const stage of stages) {
    const depth = Math.max(0, ...stage.inputs.map((input) => (depths.get(input) ?? 0) + 1));
    depths.set(stage.id, depth);
    while (columns.children.length <= depth) columns.append(html("div", { class: "column" }));
    const card = html(stage.kind === "sink" ? "div" : "button", { class: "card", "data-stage": stage.id });
    if (stage.kind !== "sink") card.addEventListener("click", () => choose(stage.name));
    columns.children[depth].append(card);
    known.set(stage.id, { samples: [], rates: [], card });
  }
}

/**
 * @param {Stage} stage
 * @param {number} at
 */
function update(stage, at) {
  const state = known.get(stage.id);
  if (!state) return;
  const [oldest = { at: at - 1, done: stage.done }] = state.samples;
  const rate = Math.max(0, (1000 * (stage.done - oldest.done)) / Math.max(1, at - oldest.at));
  state.samples = [...state.samples, { at, done: stage.done }].slice(-RATE_POLLS);
  state.rates = [...state.rates, rate].slice(-KEPT_POLLS);

  const [tone, health] = stage.error ? ["bad", "failing"] : stage.health;
  const trouble = [stage.rejected > 0 && `${count(stage.rejected)} set aside`, stage.error].filter(Boolean).join(" · ");
  state.card.title = stage.about;
  state.card.replaceChildren(
    html("span", { class: "name" }, html("b", {}, stage.name), html("small", {}, stage.kind)),
    html(
      "span",
      { class: "rate" },
      html("b", {}, rate > 0 && rate < 10 ? rate.toFixed(1) : count(rate)),
      ` ${stage.unit}`,
    ),
    sparkline(state.rates),
    html("span", { class: "totals" }, stage.totals),
    html("span", { class: `health ${tone}` }, health),
    html("span", { class: "trouble bad" }, trouble),
  );
}

/** @param {number[]} rates */
function sparkline(rates) {
  const highest = Math.max(1, ...rates);
  const points = rates.map((rate, at) => `${(60 * at) / Math.max(1, rates.length - 1)},${17 - (15 * rate) / highest}`);
  return svg("svg", { class: "spark", viewBox: "0 0 60 18" }, svg("polyline", { points: points.join(" ") }));
}

/** @param {Stage[]} stages */
function drawWires(stages) {
  const paths = stages.flatMap((stage) =>
    stage.inputs.flatMap((input) => {
      const [from, to] = [known.get(input), known.get(stage.id)];
      if (!from || !to) return [];
      const [x1, y1] = [from.card.offsetLeft + from.card.offsetWidth, from.card.offsetTop + from.card.offsetHeight / 2];
      const [x2, y2] = [to.card.offsetLeft, to.card.offsetTop + to.card.offsetHeight / 2];
      const d = `M${x1},${y1} C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}`;
      return [svg("path", { d, class: from.rates.at(-1) && to.rates.at(-1) ? "flowing" : "" })];
    }),
  );
  // New elements would restart the animation.
  const isSame =
    paths.length === wires.children.length && paths.every((path, at) => path.isEqualNode(wires.children[at]));
  if (!isSame) wires.replaceChildren(...paths);
}
