// The Documents view.

import { createRemoveHandler, getElement, renderConfidence, renderElement, renderList, setProperties } from "../dom.js";
import { getSuffix, removeDocument, resetOutput, restartDocument } from "../jobs/documents.js";
import { getLanguageName, listSources, listTargets } from "../languages.js";
import { state, updateState } from "../store.js";
import { openLanguagePicker, renderLanguageChips } from "./language-picker.js";

const ENCODING_LABELS = {
  "": "Unicode",
  "windows-1252": "Western",
  "windows-1250": "Central European",
  "windows-1251": "Cyrillic",
  "windows-1253": "Greek",
  "windows-1254": "Turkish",
  "windows-1255": "Hebrew",
  "windows-1256": "Arabic",
  "windows-1257": "Baltic",
  shift_jis: "Japanese",
  "euc-kr": "Korean",
  gb18030: "Simplified Chinese",
  big5: "Traditional Chinese",
};

export function listenToDocumentsView() {
  getElement("#document-source").onclick = () =>
    openLanguagePicker(listSources(), (source) => {
      state.choices.documentSource = source;
      state.documents.forEach(restartDocument);
    });
}

/** @param {string} message */
function addEncodingAdvice(message) {
  return message.replace(/save (the file|it) as UTF-8.*/, "choose the file's encoding above");
}

/**
 * @param {Element} row
 * @param {DocumentItem} item
 * @param {DocumentOutput} output
 */
function renderOutput(row, item, output) {
  const { status, result, target } = output;
  const name = getLanguageName(target);
  const fraction = state.progress?.documents[output.progressId ?? ""] ?? 0;
  const isActive = status === "queued" || status === "running";
  const doneText = result?.segmentCount ? "" : "Nothing to translate";
  const statusTexts = {
    queued: "Waiting",
    running: `Translating, ${Math.floor(100 * fraction)}%`,
    cancelled: "Cancelled",
    failed: "",
    done: doneText,
  };
  const download = item.file.name.replace(/\.[^.]*$/, `_${target}$&`);
  const markSaved = () => updateState(() => (output.isSaved = true));
  const toggleOutput = () => updateState(() => resetOutput(output, isActive ? "cancelled" : "queued"));
  renderElement(".language", { textContent: name }, row);
  renderElement(
    ".download",
    { hidden: !result, href: result?.url ?? "", download, ariaLabel: `Download in ${name}`, onclick: markSaved },
    row,
  );
  renderConfidence(getElement(".confidence", row), result?.segmentCount ? result.confidence : undefined);
  renderElement(
    "progress",
    { hidden: status !== "running", value: fraction, ariaLabel: `Translation into ${name}` },
    row,
  );
  renderElement(".status", { textContent: statusTexts[status] }, row);
  renderElement(
    ".action",
    { hidden: status === "done", textContent: isActive ? "Cancel" : "Try again", onclick: toggleOutput },
    row,
  );
  renderElement(".error", { textContent: addEncodingAdvice(output.error) }, row);
  renderElement("details", { hidden: !result?.lowConfidenceCount }, row);
  if (!result) return;
  const { lowConfidenceCount, segmentCount, segments } = result;
  const truncationNote = segments.length < lowConfidenceCount ? ` (the first ${segments.length} are listed)` : "";
  renderElement(
    "summary",
    { textContent: `Low confidence in ${lowConfidenceCount} of ${segmentCount} segments${truncationNote}` },
    row,
  );
  renderList(getElement("tbody", row), "segment", segments, (segmentRow, { location, source, translation }) => {
    for (const [index, textContent] of [location, source, translation].entries()) {
      setProperties(segmentRow.children[index], { textContent });
    }
  });
}

/**
 * @param {Element} fieldset
 * @param {DocumentItem} item
 */
function renderColumns(fieldset, item) {
  const { table } = item;
  setProperties(fieldset, { hidden: !table?.header });
  if (!table?.header) return;
  const selectedColumns = table.header.filter((name) => table.selected.has(name));
  renderList(getElement("ul", fieldset), "column", table.header, (row, name) => {
    const onchange = () => updateState(() => table.selected.delete(name) || table.selected.add(name));
    renderElement("span", { textContent: name }, row);
    renderElement("input", { checked: table.selected.has(name), onchange }, row);
  });
  const applyColumns = () => {
    table.columns = selectedColumns;
    updateState(() => restartDocument(item));
  };
  renderElement("button", { disabled: !selectedColumns.length, onclick: applyColumns }, fieldset);
}

/**
 * @param {Element} row
 * @param {DocumentItem} item
 */
function renderDocument(row, item) {
  const encodingInput = getElement("select", row);
  if (!encodingInput.children.length) {
    const entries = Object.entries(ENCODING_LABELS);
    encodingInput.append(...entries.map(([value, label]) => new Option(value ? `${label} (${value})` : label, value)));
  }
  encodingInput.onchange = () => {
    item.encoding = encodingInput.value;
    if (item.table) item.table.header = undefined;
    updateState(() => restartDocument(item));
  };
  const removeRow = createRemoveHandler(row, "#document-input", () => updateState(() => removeDocument(item)));
  renderElement(".name", { textContent: item.path }, row);
  renderElement(
    ".encoding",
    { hidden: state.capabilities?.binaryDocumentSuffixes.includes(getSuffix(item.path)) },
    row,
  );
  renderElement(".remove", { ariaLabel: `Remove ${item.path}`, onclick: removeRow }, row);
  renderElement(".error", { textContent: addEncodingAdvice(item.error) }, row);
  renderColumns(getElement(".columns", row), item);
  renderList(getElement(".outputs", row), "output-item", item.outputs, (outputRow, output) =>
    renderOutput(outputRow, item, output),
  );
}

export function renderDocumentsView() {
  const source = state.choices.documentSource;
  renderElement("#document-source", {
    textContent: getLanguageName(source),
    ariaLabel: `Translate from: ${getLanguageName(source)}`,
  });
  renderLanguageChips("#document-targets", "documentTargets", () => listTargets(source), source);
  renderElement("#suffixes", { textContent: state.capabilities?.documentSuffixes.join(" ") ?? "" });
  renderList(getElement("#document-list"), "document-item", state.documents, renderDocument);
}
