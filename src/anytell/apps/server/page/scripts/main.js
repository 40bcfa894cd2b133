// The entry point. After each state change, it starts the requests that are due and renders the current view.

import { canSendRequests, connectToServer, getJson, isKeyMissing, sleep } from "./api.js";
import { formatSize, getElement, renderElement } from "./dom.js";
import { listenForFiles } from "./files.js";
import { listOutputs, scheduleDocuments } from "./jobs/documents.js";
import { scheduleCaptions } from "./jobs/images.js";
import { isTranslationPending, scheduleTranslation } from "./jobs/text.js";
import { applyDefaultChoices } from "./languages.js";
import { listenForNavigation, renderNavigation } from "./navigation.js";
import { restoreState, state, subscribe, updateState } from "./store.js";
import { listenToDocumentsView, renderDocumentsView } from "./views/documents.js";
import { listenToImagesView, renderImagesView } from "./views/images.js";
import { listenToTextView, renderTextView } from "./views/text.js";

const PROGRESS_INTERVAL_MILLISECONDS = 500;
const VIEW_RENDERERS = { text: renderTextView, images: renderImagesView, documents: renderDocumentsView };

function describeConnectionError() {
  if (state.isOffline) return "The server cannot be reached. Your work is kept, and continues when the server is back.";
  if (isKeyMissing()) return "This server requires an API key. Enter it above.";
  return state.isKeyRejected ? "The API key is invalid. Correct it above." : "";
}

function renderPage() {
  const { downloadedBytes = 0, totalDownloadBytes = 0 } = state.progress ?? {};
  const downloadText = `Downloading a translator: ${formatSize(downloadedBytes)} of ${formatSize(totalDownloadBytes)}`;
  renderElement("#page-error", { textContent: describeConnectionError() });
  renderElement("#page-notice", { textContent: state.notice });
  renderElement("#key-form", { hidden: !state.isKeyRequired });
  renderElement("#download-status", { hidden: !totalDownloadBytes });
  renderElement("#download-text", { textContent: downloadText });
  renderElement("#download-progress", { value: downloadedBytes / (totalDownloadBytes || 1) });
  renderElement("#model", { textContent: state.capabilities ? `Model: ${state.capabilities.model} ·` : "" });
  renderNavigation();
  VIEW_RENDERERS[state.view]();
}

/** Poll the progress of downloads and documents while any request is pending. */
async function pollProgress() {
  while (true) {
    await sleep(PROGRESS_INTERVAL_MILLISECONDS);
    const runningOutputs = listOutputs().filter(({ status }) => status === "running");
    const isBusy = runningOutputs.length || isTranslationPending() || state.images.some((image) => image.controller);
    const query = runningOutputs.map(({ progressId }) => `progress_id=${progressId}`).join("&");
    const progress =
      isBusy && canSendRequests() ? await getJson(`progress?${query}`).catch(() => undefined) : undefined;
    if (progress || state.progress) updateState(() => (state.progress = progress));
  }
}

function listenForApiKey() {
  const input = getElement("#key");
  input.value = state.session.apiKey;
  input.onchange = getElement("#key-form").onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    state.session.apiKey = input.value.trim();
    updateState(() => (state.isKeyRejected = false));
  };
}

/** @param {BeforeUnloadEvent} event */
function confirmUnload(event) {
  const hasUnsavedImages =
    state.images.length && (state.hasUnsavedCaptions || state.images.some((image) => image.controller));
  const hasUnsavedDocuments = listOutputs().some(
    ({ status, result, isSaved }) => status === "running" || (result && !isSaved),
  );
  if (hasUnsavedImages || hasUnsavedDocuments) event.preventDefault();
}

/** @type {Capabilities | undefined} */
let appliedCapabilities;

function handleStateChange() {
  if (state.capabilities !== appliedCapabilities) applyDefaultChoices(); // a restarted server may have another model
  appliedCapabilities = state.capabilities;
  scheduleTranslation();
  scheduleCaptions();
  scheduleDocuments();
  renderPage();
}

restoreState();
subscribe(handleStateChange);
listenForNavigation();
listenForApiKey();
listenToTextView();
listenToImagesView();
listenToDocumentsView();
listenForFiles();
window.addEventListener("beforeunload", confirmUnload);
connectToServer();
pollProgress();
