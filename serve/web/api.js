// @ts-check
/** The server, as openapi.json describes it. */

/**
 * @typedef {object} Table
 * @property {string} name
 * @property {string} kind
 * @property {string} definition
 * @property {string[]} inputs
 * @property {{name: string, type: string}[]} columns
 * @property {string[]} key
 * @property {number} rows
 * @property {number} read
 * @property {number} unchanged
 * @property {number} changed
 * @property {number} rejected
 * @property {number | null} backlog
 * @property {string | null} complete_through
 * @property {string | null} error
 *
 * @typedef {object} Sink
 * @property {string} name
 * @property {string} destination
 * @property {string | null} input
 * @property {number} sent
 * @property {number} rejected
 * @property {number} lag_seconds
 * @property {string | null} error
 *
 * @typedef {{now: string, commit: number, committed_at: string, tables: Table[], sinks: Sink[]}} Status
 * @typedef {Record<string, unknown>} Row
 */

const TOKEN = "token";
/** How the server starts the last line of an answer that failed part way. */
const FAILURE = '"error: ';

export class NeedsToken extends Error {}

/** A number with all its digits, which a JavaScript number would round. */
export class Exact {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }
}

/** @param {string} token */
export function useToken(token) {
  sessionStorage.setItem(TOKEN, token);
}

/** @returns {Promise<Status>} */
export async function status() {
  return (await request("v1/status", {})).json();
}

/**
 * @param {string} text
 * @param {number} most
 * @param {AbortSignal} [signal]
 */
export async function sql(text, most, signal) {
  return rows(await request("v1/sql", { method: "POST", body: text, signal }), most);
}

/**
 * @param {string} table
 * @param {string[]} key
 * @param {number} newest
 */
export async function history(table, key, newest) {
  const path = `v1/tables/${encodeURIComponent(table)}/rows/${key.map(encodeURIComponent).join(",")}`;
  return rows(await request(`${path}/history?limit=${newest}`, {}), Infinity);
}

/** @param {string} name */
export function quoted(name) {
  return `"${name.replaceAll('"', '""')}"`;
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  const { error = response.statusText } = await response.json().catch(() => ({}));
  throw response.status === 401 ? new NeedsToken(error) : new Error(error);
}

/**
 * Hangs up once it has enough, which ends the query.
 * @param {Response} response
 * @param {number} most
 */
async function rows(response, most) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  /** @type {string[]} */
  let lines = [];
  let rest = "";
  try {
    while (reader && lines.length < most) {
      const { done, value } = await reader.read();
      if (done) break;
      const parts = (rest + value).split("\n");
      rest = parts.pop() ?? "";
      lines = lines.concat(parts);
    }
  } catch (error) {
    if (!rest.startsWith(FAILURE)) throw error;
  }
  if (rest.startsWith(FAILURE)) throw new Error(rest.slice(FAILURE.length));
  await reader?.cancel();
  return lines.slice(0, most).map((line) => /** @type {Row} */ (JSON.parse(line, keepDigits)));
}

/**
 * @param {string} _name
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepDigits(_name, value, context) {
  return typeof value === "number" ? new Exact(context?.source ?? String(value)) : value;
}
