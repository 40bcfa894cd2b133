// The image queue: requests the missing captions of each image, in list order.

import { canSendRequests, getErrorMessage, postForm, uploadFile } from "../api.js";
import { state, updateState } from "../store.js";

const MAX_CONCURRENT_UPLOADS = 2; // a browser has six connections per host, shared by all views
const OBJECT_URL_TTL_MILLISECONDS = 60_000;

/** Return the request fields of the chosen style, and a key of `ImageItem.captions` for each requested language. */
function describeRequest() {
  const { style, captionLanguages } = state.choices;
  const { question } = state.session;
  const fields = style === "question" ? { question } : { style };
  const languages = style === "ocr" ? [""] : captionLanguages; // recognized text stays in its own language
  const isComplete = style !== "question" || question;
  const outputs = isComplete ? languages.map((lang) => ({ lang, key: JSON.stringify([fields, lang]) })) : [];
  return { fields, outputs };
}

/** @param {ImageItem} image */
export function listMissingOutputs(image) {
  return describeRequest().outputs.filter(({ key }) => !image.captions.has(key));
}

/**
 * Return the requested captions of `image`. Earlier ones stay until all of those exist.
 * @param {ImageItem} image
 */
export function listVisibleCaptions(image) {
  return image.visibleKeys.flatMap((key) => image.captions.get(key) ?? []);
}

/** @param {SelectedFile} selectedFile */
export function addImage({ file, path }) {
  const previous = state.images.find((image) => image.path === path);
  const isSameFile = previous?.file.size === file.size && previous.file.lastModified === file.lastModified;
  if (previous && (isSameFile || (previous.error && !previous.captions.size))) {
    Object.assign(previous, { file, error: "" });
    return;
  }
  const previewUrl = /^image\/(jpeg|png|gif|webp|avif)$/.test(file.type) ? URL.createObjectURL(file) : "";
  state.images.push({ file, path, previewUrl, captions: new Map(), visibleKeys: [], error: "" });
}

/** @param {ImageItem} image */
export function removeImage(image) {
  image.controller?.abort();
  URL.revokeObjectURL(image.previewUrl);
  state.images = state.images.filter((item) => item !== image);
}

export function clearImageErrors() {
  for (const image of state.images) image.error = "";
}

export function scheduleCaptions() {
  const keys = describeRequest().outputs.map(({ key }) => key);
  let uploadCount = state.images.filter((image) => image.controller).length;
  for (const image of state.images) {
    if (keys.every((key) => image.captions.has(key))) {
      if (keys.length) image.visibleKeys = keys;
    } else if (!image.error && !image.controller && uploadCount < MAX_CONCURRENT_UPLOADS && canSendRequests()) {
      uploadCount++;
      requestCaptions(image);
    }
  }
}

/** @param {ImageItem} image */
async function requestCaptions(image) {
  const outputs = listMissingOutputs(image);
  const target = outputs.map(({ lang }) => lang).join();
  const fields = { ...describeRequest().fields, target, with_preview: !image.previewUrl.startsWith("data:") };
  image.controller = new AbortController();
  try {
    const maxBytes = state.capabilities?.maxUploadBytes;
    const { results } = await uploadFile("caption", image.file, maxBytes, fields, image.controller.signal);
    for (const [index, { key }] of outputs.entries()) {
      const { text, lang, confidence } = results[index];
      image.captions.set(key, { text, lang, confidence });
    }
    if (results[0].preview) {
      URL.revokeObjectURL(image.previewUrl);
      image.previewUrl = results[0].preview;
    }
    state.hasUnsavedCaptions = true;
  } catch (error) {
    image.error = getErrorMessage(error);
  }
  updateState(() => (image.controller = undefined));
}

export function listCaptionRecords() {
  return state.images.flatMap((image) =>
    listVisibleCaptions(image).map((caption) => ({ file: image.path, ...caption })),
  );
}

/** @param {"csv" | "sidecars"} format */
export async function exportCaptions(format) {
  try {
    const href = URL.createObjectURL(await postForm("export_captions", { format, captions: listCaptionRecords() }));
    Object.assign(document.createElement("a"), {
      href,
      download: `captions.${format === "csv" ? "csv" : "zip"}`,
    }).click();
    setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_TTL_MILLISECONDS);
    updateState(() => Object.assign(state, { hasUnsavedCaptions: false, notice: "" }));
  } catch (error) {
    updateState(
      () => (state.notice = getErrorMessage(error) || "The download needs the server. Copy all works without it."),
    );
  }
}
