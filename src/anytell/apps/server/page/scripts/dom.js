// DOM helpers. User text reaches the page as text nodes and property values only, never as markup.

import { state } from "./store.js";

const COPY_FEEDBACK_MILLISECONDS = 1500;

/**
 * Return the first match of `selector`, and throw if there is none.
 * @template {Element} [E=HTMLInputElement]
 * @param {string} selector
 * @param {ParentNode} [parent]
 * @returns {E}
 */
export function getElement(selector, parent = document) {
  const element = parent.querySelector(selector);
  if (!element) throw new Error(`no element matches ${selector}`);
  return /** @type {E} */ (element);
}

/**
 * Assign only the properties that differ, which preserves the caret and the selection.
 * @param {Element} element
 * @param {Record<string, unknown>} properties
 */
export function setProperties(element, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value);
  }
}

/**
 * @param {string} selector
 * @param {Record<string, unknown>} properties
 * @param {ParentNode} [parent]
 */
export function renderElement(selector, properties, parent) {
  setProperties(getElement(selector, parent), properties);
}

/** @type {WeakMap<Element, Map<unknown, Element>>} */
const rowsByList = new WeakMap();

/**
 * Give `list` one copy of a template per item. An item keeps its element, and so its focus, across calls.
 * @template T
 * @param {Element} list
 * @param {string} templateId
 * @param {Iterable<T>} items
 * @param {(row: Element, item: T) => void} renderRow
 */
export function renderList(list, templateId, items, renderRow) {
  const uniqueItems = new Set(items);
  const rows = rowsByList.get(list) ?? new Map();
  rowsByList.set(list, rows);
  for (const [item, row] of rows) {
    if (uniqueItems.has(item)) continue;
    row.remove();
    rows.delete(item);
  }
  let nextRow = list.firstElementChild;
  for (const item of uniqueItems) {
    if (!rows.has(item)) {
      const template = /** @type {HTMLTemplateElement} */ (getElement(`#${templateId}`));
      rows.set(item, document.importNode(getElement("*", template.content), true));
    }
    const row = rows.get(item);
    if (row === nextRow) nextRow = row.nextElementSibling;
    else list.insertBefore(row, nextRow);
    renderRow(row, item);
  }
}

/**
 * Return a click handler that calls `remove`, and moves the focus to the neighboring row without scrolling.
 * @param {Element} row
 * @param {string} fallbackSelector The element to focus after the last row is removed.
 * @param {() => void} remove
 */
export function createRemoveHandler(row, fallbackSelector, remove) {
  return (/** @type {MouseEvent} */ event) => {
    if (event.detail > 1) return; // the second click of a double click lands on the next row
    const neighbor = row.nextElementSibling ?? row.previousElementSibling;
    (neighbor ? getElement(".remove, .chip", neighbor) : getElement(fallbackSelector)).focus({ preventScroll: true });
    remove();
  };
}

/**
 * @param {Element} element
 * @param {number | undefined} confidence
 * @param {string} [fallbackText] Shown if `confidence` is undefined.
 */
export function renderConfidence(element, confidence, fallbackText = "") {
  const isLow = confidence !== undefined && confidence < (state.capabilities?.doubtful ?? 0);
  const percentText = `${Math.floor(100 * (confidence ?? 0) + 1e-6)}% ${isLow ? "· low confidence" : "confidence"}`;
  setProperties(element, { textContent: confidence === undefined ? fallbackText : percentText });
  element.classList.toggle("low", isLow);
}

/**
 * Copy `text` to the clipboard, and show the outcome on `button`.
 * @param {HTMLElement} button
 * @param {string} text
 */
export async function copyText(button, text) {
  button.dataset.label ??= button.textContent;
  const isCopied = await (navigator.clipboard?.writeText(text).then(
    () => true,
    () => copyWithCommand(text),
  ) ?? copyWithCommand(text));
  button.textContent = isCopied ? "Copied" : "Copy failed";
  setTimeout(() => setProperties(button, { textContent: button.dataset.label }), COPY_FEEDBACK_MILLISECONDS);
}

/**
 * Copy without `navigator.clipboard`, which does not exist on plain HTTP from another device.
 * @param {string} text
 */
function copyWithCommand(text) {
  document.oncopy = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  return isCopied;
}

/** @param {number} byteCount */
export function formatSize(byteCount) {
  return `${Math.round(byteCount / 1e6)} MB`;
}
