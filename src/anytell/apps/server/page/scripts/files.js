// Selected, dropped and pasted files, each of which goes to the view for its type.

import { getElement } from "./dom.js";
import { addDocument, getSuffix } from "./jobs/documents.js";
import { addImage } from "./jobs/images.js";
import { navigateToView } from "./navigation.js";
import { state, updateState } from "./store.js";

const MAX_LISTED_NAMES = 3;
const MPEG_TS_SYNC_BYTE = 0x47;
const pathCollator = new Intl.Collator(undefined, { numeric: true });

/**
 * @param {File} file
 * @returns {Promise<ViewName | undefined>}
 */
async function selectView(file) {
  const suffix = getSuffix(file.name);
  const isDocument = state.capabilities?.documentSuffixes.includes(suffix);
  const isMedia = state.capabilities?.mediaSuffixes.includes(suffix);
  if (isDocument && isMedia) {
    // ".ts" is an MPEG transport stream or a Qt catalog.
    const [firstByte] = new Uint8Array(await file.slice(0, 1).arrayBuffer());
    return firstByte === MPEG_TS_SYNC_BYTE ? "images" : "documents";
  }
  if (isDocument) return "documents";
  return isMedia || /^(image|video)\//.test(file.type) ? "images" : undefined;
}

/** @param {SelectedFile[]} selection */
async function addFiles(selection) {
  const files = selection
    .filter(({ path }) => !path.includes("/."))
    .sort((a, b) => pathCollator.compare(a.path, b.path));
  const views = await Promise.all(files.map(({ file }) => selectView(file)));
  // The text files in a directory of images are its sidecars, not documents to translate.
  const skipsDirectoryDocuments = state.view === "images" && views.includes("images");
  const skippedNames = [];
  for (const [index, item] of files.entries()) {
    if (views[index] === "images") addImage(item);
    else if (views[index] && !(skipsDirectoryDocuments && item.path.includes("/"))) addDocument(item);
    else skippedNames.push(item.file.name);
  }
  const firstView = views.find(Boolean);
  if (firstView && !views.includes(state.view)) navigateToView(firstView);
  const listedNames = skippedNames.slice(0, MAX_LISTED_NAMES);
  if (skippedNames.length > MAX_LISTED_NAMES) listedNames.push(`${skippedNames.length - MAX_LISTED_NAMES} more`);
  const skipNotice = listedNames.length ? `Skipped because of the file type: ${listedNames.join(", ")}.` : "";
  updateState(() => (state.notice = files.length ? skipNotice : "The directory has no files."));
}

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<SelectedFile[]>}
 */
async function listEntryFiles(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) =>
      /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject),
    );
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  while (true) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject)); // at most 100 per call
    if (!entries.length) return files;
    files.push(...(await Promise.all(entries.map(listEntryFiles))).flat());
  }
}

/** @param {DataTransfer} transfer */
async function addTransferredFiles(transfer) {
  const fileLists = [...transfer.items].map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    if (entry?.isDirectory) return listEntryFiles(entry);
    return file ? [{ file, path: file.name }] : [];
  });
  try {
    await addFiles((await Promise.all(fileLists)).flat());
  } catch {
    updateState(() => (state.notice = "The browser cannot read these files."));
  }
}

export function listenForFiles() {
  for (const selector of ["#image-input", "#image-directory-input", "#document-input"]) {
    const input = getElement(selector);
    input.onchange = () => {
      addFiles([...(input.files ?? [])].map((file) => ({ file, path: file.webkitRelativePath || file.name })));
      input.value = "";
    };
  }
  document.ondragover = (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    document.body.classList.remove("dragging");
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    addTransferredFiles(event.dataTransfer);
  };
  document.onpaste = (event) => {
    const transfer = event.clipboardData;
    // Office programs put an image of the copied text on the clipboard too.
    const isText = event.target instanceof HTMLTextAreaElement && transfer?.types.includes("text/plain");
    if (!transfer?.files.length || isText) return;
    event.preventDefault();
    addTransferredFiles(transfer);
  };
}
