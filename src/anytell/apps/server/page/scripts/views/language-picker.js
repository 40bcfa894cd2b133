// The searchable language dialog, and the controls that open it.

import { getJson } from "../api.js";
import { createRemoveHandler, formatSize, getElement, renderElement, renderList, setProperties } from "../dom.js";
import { getLanguageName } from "../languages.js";
import { state, updateState } from "../store.js";

const MAX_RECENT_LANGUAGES = 5;

/** @param {string} code */
function getNativeName(code) {
  try {
    return code === "auto" ? "" : (new Intl.DisplayNames([code], { type: "language" }).of(code) ?? "");
  } catch {
    return ""; // a custom model's code may not be a valid language tag
  }
}

/** @param {string} text */
function normalizeQuery(text) {
  return text.normalize("NFD").replace(/\p{M}/gu, "").trim().toLowerCase();
}

/**
 * Return the `codes` that match `query`: an exact code, then name prefixes; within each, recent languages first.
 * @param {string[]} codes
 * @param {string} query
 */
function searchLanguages(codes, query) {
  const pinnedCodes = ["auto", ...state.choices.recentLanguages];
  const options = codes.map((code) => {
    const name = getLanguageName(code);
    const offset = normalizeQuery(`${name} ${getNativeName(code)} ${code}`).indexOf(query);
    const matchRank = code === query ? 0 : Math.min(offset, 1) + 1;
    return { code, name, offset, matchRank, pinRank: [...pinnedCodes, code].indexOf(code) };
  });
  return options
    .filter(({ offset }) => offset >= 0)
    .sort((a, b) => a.matchRank - b.matchRank || a.pinRank - b.pinRank || a.name.localeCompare(b.name))
    .map(({ code }) => code);
}

/**
 * Open the dialog, and pass the chosen one of `codes` to `onChoose` inside a state update.
 * @param {string[]} codes
 * @param {(code: string) => unknown} onChoose
 * @param {string} [source] If set, each target shows the size of the download that it requires from this language.
 */
export function openLanguagePicker(codes, onChoose, source) {
  const dialog = /** @type {HTMLDialogElement} */ (getElement("#language-dialog"));
  const [search, list] = [getElement("#language-search"), getElement("#language-options")];
  /** @type {Record<string, number>} */
  let downloadSizes = {};

  function chooseLanguage(/** @type {string} */ code) {
    dialog.close();
    updateState(() => {
      const recentCodes = new Set([code, ...state.choices.recentLanguages].filter((item) => item !== "auto"));
      state.choices.recentLanguages = [...recentCodes].slice(0, MAX_RECENT_LANGUAGES);
      onChoose(code);
    });
  }

  function renderOptions() {
    const matches = searchLanguages(codes, normalizeQuery(search.value));
    renderElement("#no-languages", { textContent: matches.length ? "" : "No language matches." });
    renderList(list, "language-option", matches, (row, code) => {
      const recentText = state.choices.recentLanguages.includes(code) ? "recent" : "";
      renderElement(".name", { textContent: getLanguageName(code) }, row);
      renderElement(
        "small",
        { textContent: downloadSizes[code] ? `${formatSize(downloadSizes[code])} download` : recentText },
        row,
      );
      renderElement("button", { onclick: () => chooseLanguage(code) }, row);
    });
  }

  setProperties(search, { value: "", oninput: renderOptions });
  getElement("#close-languages").onclick = () => dialog.close();
  getElement("#language-form").onsubmit = (event) => {
    event.preventDefault();
    list.querySelector("button")?.click();
  };
  dialog.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const controls = [search, ...list.querySelectorAll("button")];
    controls[controls.findIndex((control) => control.matches(":focus")) + step]?.focus();
  };
  renderOptions();
  dialog.showModal();
  if (!source) return;
  getJson(`download_sizes?source=${source === "auto" ? "en" : source}`).then(
    (sizes) => {
      downloadSizes = sizes;
      if (search.oninput === renderOptions) renderOptions(); // otherwise the dialog was reopened for another menu
    },
    () => {}, // the sizes are optional
  );
}

/**
 * Render a list of chosen languages, each removable, with a button that adds one.
 * @param {string} selector
 * @param {"captionLanguages" | "documentTargets"} choiceName
 * @param {() => string[]} listCodes
 * @param {string} source
 * @param {() => void} [onChange]
 */
export function renderLanguageChips(selector, choiceName, listCodes, source, onChange) {
  const codes = state.choices[choiceName];

  function setCodes(/** @type {string[]} */ newCodes) {
    state.choices[choiceName] = [...new Set(newCodes)];
    onChange?.();
  }

  renderList(getElement(`${selector} ul`), "chip", codes, (row, code) => {
    const removeCode = () => updateState(() => setCodes(codes.filter((item) => item !== code)));
    const onclick = createRemoveHandler(row, `${selector} > button`, removeCode);
    renderElement(
      "button",
      { textContent: getLanguageName(code), ariaLabel: `Remove ${getLanguageName(code)}`, onclick },
      row,
    );
  });
  getElement(`${selector} > button`).onclick = () =>
    openLanguagePicker(listCodes(), (code) => setCodes([...codes, code]), source);
}
