// The document queue. One long and one short document are translated at a time, so short ones do not wait.

import { canSendRequests, fetchBlob, getErrorMessage, uploadFile } from "../api.js";
import { parseGlossary } from "../languages.js";
import { state, updateState } from "../store.js";

const MAX_SHORT_DOCUMENT_BYTES = 50_000;

/** @param {string} fileName */
export function getSuffix(fileName) {
  return fileName.match(/\.[^.]*$/)?.[0].toLowerCase() ?? "";
}

export function listOutputs() {
  return state.documents.flatMap((item) => item.outputs);
}

/** @param {SelectedFile} selectedFile */
export function addDocument({ file, path }) {
  const previous = state.documents.find((item) => item.path === path && !item.outputs.some(({ result }) => result));
  if (previous) removeDocument(previous);
  const table = [".csv", ".tsv"].includes(getSuffix(file.name)) ? { selected: new Set(), columns: [] } : undefined;
  state.documents.push({ file, path, table, encoding: "", error: "", outputs: [] });
}

/** @param {DocumentItem} item */
export function removeDocument(item) {
  for (const { controller, result } of item.outputs) {
    controller?.abort();
    if (result) URL.revokeObjectURL(result.url);
  }
  state.documents = state.documents.filter((other) => other !== item);
}

/**
 * Stop the request of `output`, if any, and set its status. A finished result stays until it is replaced.
 * @param {DocumentOutput} output
 * @param {"queued" | "cancelled"} status
 */
export function resetOutput(output, status) {
  output.controller?.abort();
  Object.assign(output, { status, error: "", controller: undefined });
}

/** @param {DocumentItem} item */
export function restartDocument(item) {
  if (item.table?.header === undefined) item.error = "";
  for (const output of item.outputs) {
    if (state.choices.documentTargets.includes(output.target)) resetOutput(output, "queued");
  }
}

/**
 * Add an output for each chosen target, and remove the unfinished outputs of other targets.
 * @param {DocumentItem} item
 */
function synchronizeOutputs(item) {
  const targets = item.table && !item.table.columns.length ? [] : state.choices.documentTargets;
  for (const output of item.outputs) {
    if (!targets.includes(output.target) && output.status !== "done") resetOutput(output, "cancelled");
  }
  item.outputs = item.outputs.filter(({ target, result }) => result || targets.includes(target));
  for (const target of targets) {
    if (!item.outputs.some((output) => output.target === target))
      item.outputs.push({ target, status: "queued", error: "" });
  }
}

export function scheduleDocuments() {
  state.documents.forEach(synchronizeOutputs);
  if (!canSendRequests()) return;
  const unreadTable = state.documents.find(({ table, error }) => table && !table.header && !error);
  if (unreadTable && !unreadTable.table?.isLoading) requestHeader(unreadTable);
  const itemsByLength = Map.groupBy(state.documents, ({ file }) => file.size > MAX_SHORT_DOCUMENT_BYTES);
  for (const items of itemsByLength.values()) {
    const jobs = items.flatMap((item) => item.outputs.map((output) => ({ item, output })));
    const nextJob = jobs.find(({ output }) => output.status === "queued");
    if (nextJob && !jobs.some(({ output }) => output.status === "running"))
      translateDocument(nextJob.item, nextJob.output);
  }
}

/** @param {DocumentItem} item */
async function requestHeader(item) {
  const { file, table, encoding } = item;
  if (!table) return;
  table.isLoading = true;
  try {
    const header = await uploadFile("table_columns", file, state.capabilities?.maxDocumentBytes, { encoding });
    if (encoding === item.encoding) table.header = header;
  } catch (error) {
    if (encoding === item.encoding) item.error = getErrorMessage(error);
  }
  updateState(() => (table.isLoading = false));
}

/**
 * @param {DocumentItem} item
 * @param {DocumentOutput} output
 */
async function translateDocument(item, output) {
  const controller = new AbortController();
  const { signal } = controller;
  const progressId = crypto.getRandomValues(new Uint32Array(4)).join("-"); // `randomUUID` requires HTTPS
  Object.assign(output, { status: "running", controller, progressId });
  const fields = {
    source: state.choices.documentSource,
    target: output.target,
    columns: item.table?.columns.map((name) => `"${name.replaceAll('"', '""')}"`).join(),
    encoding: item.encoding,
    glossary: parseGlossary(output.target).terms,
    progress_id: progressId,
    with_confidence: true,
  };
  try {
    const response = await uploadFile(
      "translate_file",
      item.file,
      state.capabilities?.maxDocumentBytes,
      fields,
      signal,
    );
    // The server deletes the file after ten minutes, so the page keeps its own copy.
    const data = await fetchBlob(`download_file/${response.translatedFileUrl.split("/").pop()}`, { signal });
    if (signal.aborted) return;
    if (output.result) URL.revokeObjectURL(output.result.url);
    const { confidence, passages, doubtfulPassages, lowConfidenceSegments } = response;
    const counts = { segmentCount: passages, lowConfidenceCount: doubtfulPassages };
    output.result = { url: URL.createObjectURL(data), confidence, segments: lowConfidenceSegments, ...counts };
    Object.assign(output, { status: "done", isSaved: false });
  } catch (error) {
    if (signal.aborted) return;
    output.error = getErrorMessage(error);
    output.status = output.error ? "failed" : "queued";
  }
  updateState(() => (output.controller = undefined));
}
