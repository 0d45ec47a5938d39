// @ts-check
/** Builds the page. Text only ever enters it as text nodes and attribute values. */

/** @typedef {Node | string} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @param {HTMLElement} note
 * @param {unknown} what Words, or an error.
 */
export function say(note, what) {
  note.textContent = what instanceof Error ? what.message : String(what);
  note.classList.toggle("bad", what instanceof Error);
}

/**
 * Keeps the choice while it is still offered.
 * @param {HTMLSelectElement} select
 * @param {string[]} names
 */
export function offer(select, names) {
  if (JSON.stringify(names) === JSON.stringify([...select.options].map((option) => option.value))) return;
  const chosen = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}
