// The Images view.

import {
  copyText,
  createRemoveHandler,
  getElement,
  renderConfidence,
  renderElement,
  renderList,
  setProperties,
} from "../dom.js";
import {
  clearImageErrors,
  exportCaptions,
  listCaptionRecords,
  listMissingOutputs,
  listVisibleCaptions,
  removeImage,
} from "../jobs/images.js";
import { getLanguageName, listCaptionLanguages } from "../languages.js";
import { state, updateState } from "../store.js";
import { renderLanguageChips } from "./language-picker.js";

const STYLE_LABELS = {
  short: "Short caption",
  long: "Long description",
  tags: "Tags",
  ocr: "Text in the image",
  question: "Ask a question",
};
const PLACEHOLDER_URL = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg'/>";

export function listenToImagesView() {
  const [styleInput, questionInput] = [getElement("#style"), getElement("#question")];
  styleInput.append(...Object.entries(STYLE_LABELS).map(([style, label]) => new Option(label, style)));
  styleInput.onchange = () => {
    state.choices.style = styleInput.value;
    updateState(clearImageErrors);
  };
  questionInput.value = state.session.question;
  getElement("#question-form").onsubmit = (event) => {
    event.preventDefault();
    state.session.question = questionInput.value.trim();
    updateState(clearImageErrors);
  };
  getElement("#retry-images").onclick = () => updateState(clearImageErrors);
  getElement("#export-csv").onclick = () => exportCaptions("csv");
  getElement("#export-sidecars").onclick = () => exportCaptions("sidecars");
  getElement("#copy-captions").onclick = () => {
    const lines = listCaptionRecords().map(({ file, text }) => `${file}: ${text}`);
    copyText(getElement("#copy-captions"), lines.join("\n"));
  };
  getElement("#clear-images").onclick = () => {
    if (state.hasUnsavedCaptions && !confirm("Remove all images? Their captions have not been downloaded.")) return;
    getElement("#image-input").focus();
    updateState(() => state.images.forEach(removeImage));
  };
}

/**
 * @param {Element} row
 * @param {Caption} caption
 * @param {string} path
 */
function renderCaption(row, caption, path) {
  const [input, copyButton, name] = [
    getElement("textarea", row),
    getElement(".copy", row),
    getLanguageName(caption.lang),
  ];
  renderElement(".language", { textContent: name }, row);
  renderConfidence(getElement(".confidence", row), caption.confidence, "edited");
  setProperties(input, { value: caption.text, lang: caption.lang, ariaLabel: `${name} caption of ${path}` });
  copyButton.onclick = () => copyText(copyButton, caption.text);
  input.oninput = () => {
    Object.assign(caption, { text: input.value, confidence: undefined });
    updateState(() => (state.hasUnsavedCaptions = true));
  };
}

/**
 * @param {Element} row
 * @param {ImageItem} image
 */
function renderImage(row, image) {
  const isIncomplete = listMissingOutputs(image).length > 0;
  const error = isIncomplete ? image.error : "";
  const status = isIncomplete && !error ? (image.controller ? "Captioning…" : "Waiting") : "";
  const removeRow = createRemoveHandler(row, "#image-input", () => updateState(() => removeImage(image)));
  renderElement(".preview", { src: (!error.includes("corrupt") && image.previewUrl) || PLACEHOLDER_URL }, row);
  renderElement(".name", { textContent: image.path }, row);
  renderElement(".remove", { ariaLabel: `Remove ${image.path}`, onclick: removeRow }, row);
  renderElement(".status", { textContent: status }, row);
  renderElement(".error", { textContent: error }, row);
  renderElement(".retry", { hidden: !error, onclick: () => updateState(() => (image.error = "")) }, row);
  renderList(getElement(".captions", row), "caption-item", listVisibleCaptions(image), (captionRow, caption) =>
    renderCaption(captionRow, caption, image.path),
  );
}

function renderToolbar() {
  const { images } = state;
  const incompleteImages = images.filter((image) => listMissingOutputs(image).length);
  const failureCount = incompleteImages.filter((image) => image.error).length;
  const captionedCount = images.filter((image) => image.visibleKeys.length && !listMissingOutputs(image).length).length;
  const pendingCount = incompleteImages.length - failureCount;
  const summary = `${captionedCount} of ${images.length} captioned${failureCount ? `, ${failureCount} failed` : ""}`;
  renderElement("#image-toolbar", { hidden: !images.length });
  renderElement("#image-progress", { hidden: !pendingCount, value: 1 - pendingCount / (images.length || 1) });
  renderElement("#image-summary", { textContent: summary });
  renderElement("#retry-images", { hidden: !failureCount });
  for (const selector of ["#copy-captions", "#export-csv", "#export-sidecars"]) {
    renderElement(selector, { disabled: !images.some((image) => image.visibleKeys.length) });
  }
}

export function renderImagesView() {
  const { style } = state.choices;
  for (const option of getElement("#style").querySelectorAll("option")) {
    option.hidden = option.value !== "question" && !state.capabilities?.captionStyles.includes(option.value);
  }
  renderElement("#style", { value: style });
  renderElement("#question-form", { hidden: style !== "question" });
  renderElement("#caption-languages", { hidden: style === "ocr" });
  renderLanguageChips("#caption-languages", "captionLanguages", listCaptionLanguages, "en", clearImageErrors);
  renderToolbar();
  renderList(getElement("#image-list"), "image-item", state.images, renderImage);
}
