// @ts-check
/** Values, counts and times for people. */

import { Exact } from "./api.js";
import { html } from "./dom.js";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

/** @param {number} number */
export function count(number) {
  return number < 100_000 ? Math.round(number).toLocaleString("en") : COMPACT.format(number);
}

/** @param {number} seconds */
export function span(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${(Math.max(seconds, 0) / size).toFixed(seconds < 10 ? 1 : 0)} ${unit}`;
}

/**
 * In UTC, to the second.
 * @param {number} milliseconds
 */
export function instant(milliseconds) {
  return new Date(milliseconds).toISOString().slice(0, 19).replace("T", " ");
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function json(value) {
  if (value instanceof Exact) return value.digits;
  if (Array.isArray(value)) return `[${value.map(json).join(", ")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const members = Object.entries(value).map(([name, member]) => `${name}: ${json(member)}`);
  return `{${members.join(", ")}}`;
}

/** @param {unknown} value */
export function text(value) {
  return typeof value === "string" ? value : json(value);
}

/**
 * @param {keyof HTMLElementTagNameMap} tag
 * @param {unknown} value
 */
export function cell(tag, value) {
  if (value === null) return html(tag, { class: "null" }, "NULL");
  return html(tag, { class: value instanceof Exact ? "number" : "", title: text(value) }, text(value));
}
