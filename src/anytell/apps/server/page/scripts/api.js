// Requests to the server, and recovery from an outage or a rejected API key.

import { formatSize } from "./dom.js";
import { state, updateState } from "./store.js";

const RETRY_MILLISECONDS = 1000;

/** The request can be repeated unchanged once `canSendRequests` is true again. */
class TransientError extends Error {}

/**
 * Return the message to show for a failed request; it is empty if the request was cancelled or will be repeated.
 * @param {unknown} error
 */
export function getErrorMessage(error) {
  if (!(error instanceof Error)) return String(error);
  return error instanceof TransientError || error.name === "AbortError" ? "" : error.message;
}

export function isKeyMissing() {
  return state.isKeyRequired && !state.session.apiKey;
}

export function canSendRequests() {
  return Boolean(state.capabilities) && !state.isOffline && !isKeyMissing() && !state.isKeyRejected;
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** @param {string} path */
export async function getJson(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(`GET ${path} returned status ${response.status}`);
  return response.json();
}

/** Load the server's description, retrying until the server responds. */
export async function connectToServer() {
  while (true) {
    try {
      const [capabilities, languages] = await Promise.all([getJson("abilities"), getJson("languages")]);
      const connection = { isOffline: false, isKeyRequired: capabilities.keyRequired, isKeyRejected: false };
      return updateState(() => Object.assign(state, { capabilities, languages }, connection));
    } catch {
      updateState(() => (state.isOffline = true));
      await sleep(RETRY_MILLISECONDS);
    }
  }
}

/** Return the error for a request without a response. If the server is down, start reconnecting. */
async function diagnoseNetworkFailure() {
  try {
    await getJson("health");
    return new Error("The connection was interrupted before the server responded.");
  } catch {
    if (!state.isOffline) connectToServer();
    updateState(() => (state.isOffline = true));
    return new TransientError();
  }
}

/**
 * Send a request and return its complete body. A 429 response is retried.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<Blob>}
 */
export async function fetchBlob(path, options) {
  const { apiKey } = state.session;
  let response;
  let body;
  try {
    response = await fetch(path, options);
    body = await response.blob();
  } catch {
    options.signal?.throwIfAborted();
    throw await diagnoseNetworkFailure();
  }
  if (response.ok) return body;
  if (response.status === 429) return sleep(RETRY_MILLISECONDS).then(() => fetchBlob(path, options));
  if (response.status === 502) throw await diagnoseNetworkFailure(); // from a reverse proxy
  const { error = `The server returned status ${response.status}.` } = await new Response(body)
    .json()
    .catch(() => ({}));
  if (!/^(Invalid|Please contact .* an) API key$/.test(error)) throw new Error(error);
  updateState(() => {
    state.isKeyRequired = true;
    if (apiKey && apiKey === state.session.apiKey) state.isKeyRejected = true;
  });
  throw new TransientError();
}

/**
 * POST `fields` as a multipart form. Values other than strings and files are sent as JSON.
 * @param {string} path
 * @param {Record<string, unknown>} fields
 * @param {AbortSignal} [signal]
 */
export function postForm(path, fields, signal) {
  const body = new FormData();
  body.append("api_key", state.session.apiKey);
  for (const [name, value] of Object.entries(fields)) {
    if (value === undefined) continue;
    body.append(name, value instanceof File || typeof value === "string" ? value : JSON.stringify(value));
  }
  return fetchBlob(path, { method: "POST", body, signal });
}

/**
 * POST `fields` as JSON, which preserves line ends, and return the parsed response.
 * @param {string} path
 * @param {object} fields
 * @param {AbortSignal} signal
 */
export async function postJson(path, fields, signal) {
  const body = JSON.stringify({ ...fields, api_key: state.session.apiKey });
  const headers = { "Content-Type": "application/json" };
  return JSON.parse(await (await fetchBlob(path, { method: "POST", headers, body, signal })).text());
}

/**
 * Upload `file` with `fields`, and return the parsed response.
 * The file is read first, because `fetch` reports an unreadable file as a network failure.
 * @param {string} path
 * @param {File} file
 * @param {number | undefined} maxBytes
 * @param {Record<string, unknown>} fields
 * @param {AbortSignal} [signal]
 */
export async function uploadFile(path, file, maxBytes, fields, signal) {
  if (maxBytes && file.size > maxBytes)
    throw new Error(`The file exceeds this server's limit of ${formatSize(maxBytes)}.`);
  const data = await file.arrayBuffer().catch(() => {
    throw new Error("The file was moved, renamed or modified after it was added. Add it again.");
  });
  const response = await postForm(path, { ...fields, file: new File([data], file.name) }, signal);
  return JSON.parse(await response.text());
}
