// @ts-check
/** A number through time, as steps: a value holds until the next change. */

import { svg } from "./dom.js";
import { instant } from "./format.js";

/** @typedef {{from: number, to: number, value: number}} Step The value is NaN where there is none. */

const HEIGHT = 170;
/** The slider's margins in style.css match these. */
const [LEFT, RIGHT, TOP, BOTTOM] = [56, 16, 22, 24];
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const TIME_STEPS = [
  1000,
  5000,
  15_000,
  MINUTE,
  5 * MINUTE,
  15 * MINUTE,
  HOUR,
  3 * HOUR,
  12 * HOUR,
  DAY,
  2 * DAY,
  7 * DAY,
];

/**
 * @param {Step[]} steps
 * @param {{start: number, end: number, at: number, label: string, width: number}} view
 */
export function plot(steps, { start, end, at, label, width }) {
  const drawn = steps.filter((step) => Number.isFinite(step.value));
  const levels = levelsFor(drawn.map((step) => step.value));
  const [low, high, floor] = [levels[0], levels[levels.length - 1], HEIGHT - BOTTOM];
  const x = (/** @type {number} */ time) =>
    LEFT + ((Math.min(time, end) - start) / (end - start)) * (width - LEFT - RIGHT);
  const y = (/** @type {number} */ value) => floor - ((value - low) / (high - low)) * (floor - TOP);

  const grid = (drawn.length > 0 ? levels : []).flatMap((level) => [
    svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
    svg("text", { x: LEFT - 10, y: y(level) + 4, "text-anchor": "end" }, levelText(level)),
  ]);
  const times = timesFor(start, end, width / 110).map(([time, text]) =>
    svg("text", { x: x(time), y: HEIGHT - 6, "text-anchor": "middle" }, text),
  );
  const line = drawn.map((step, index) => {
    const joins = index > 0 && drawn[index - 1].to === step.from;
    return `${joins ? "L" : "M"}${x(step.from)},${y(step.value)} H${x(step.to)}`;
  });
  const area = drawn.map((step) => `M${x(step.from)},${floor} V${y(step.value)} H${x(step.to)} V${floor} Z`);
  const dots = steps.map((step, index) =>
    Number.isFinite(step.value) && step.value !== steps[index - 1]?.value
      ? svg("circle", { class: "dot", cx: x(step.from), cy: y(step.value), r: 3.5 })
      : svg("line", { class: "tick", x1: x(step.from), x2: x(step.from), y1: floor - 5, y2: floor }),
  );
  const isLeftOfCursor = x(at) > width * 0.8;
  return svg(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": label },
    ...grid,
    ...times,
    svg("path", { class: "area", d: area.join(" ") }),
    svg("path", { class: "line", d: line.join(" ") }),
    svg("line", { class: "cursor", x1: x(at), x2: x(at), y1: 2, y2: floor }),
    ...dots,
    svg(
      "text",
      { class: "label", x: x(at) + (isLeftOfCursor ? -8 : 8), y: 13, "text-anchor": isLeftOfCursor ? "end" : "start" },
      label,
    ),
  );
}

/**
 * Round numbers that span the values.
 * @param {number[]} values
 */
function levelsFor(values) {
  const [least, most] = values.length > 0 ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const rough = (most - least > Math.abs(most) / 1e12 ? most - least : Math.abs(most) || 1) / 3;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(least / step - 0.2);
  return Array.from({ length: Math.ceil(most / step) - first + 1 }, (_, at) => (first + at) * step);
}

/** @param {number} level */
function levelText(level) {
  return level.toLocaleString("en", {
    notation: Math.abs(level) < 1e5 ? "standard" : "compact",
    maximumSignificantDigits: 5,
  });
}

/**
 * @param {number} start
 * @param {number} end
 * @param {number} most
 * @returns {[number, string][]}
 */
function timesFor(start, end, most) {
  const rough = (end - start) / most;
  const step = TIME_STEPS.find((step) => step >= rough) ?? Math.ceil(rough / DAY) * DAY;
  const [from, to] = step >= DAY ? [0, 10] : step >= 3 * HOUR ? [5, 16] : [11, 19];
  const first = Math.ceil(start / step);
  const times = Array.from({ length: Math.floor(end / step) - first + 1 }, (_, at) => (first + at) * step);
  return times.map((time) => [time, instant(time).slice(from, to)]);
}
