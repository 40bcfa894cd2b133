// Keeps the translation in step with the text and the choices.

import { canSendRequests, getErrorMessage, postJson } from "../api.js";
import { getLanguageName, listSources, listTargets, parseGlossary } from "../languages.js";
import { state, updateState } from "../store.js";

const TYPING_DELAY_MILLISECONDS = 200;
const ALTERNATIVE_COUNT = 3;
const MAX_CHARS_WITH_ALTERNATIVES = 500;

/** @type {{requestKey: string, controller: AbortController} | undefined} */
let pendingRequest;
/** The typed text that the last swap replaced, which swapping back restores. */
let lastSwap = { typedText: "", translatedText: "" };

function buildFields() {
  const { source, target, showsAlternatives } = state.choices;
  const q = state.session.text;
  const alternatives = showsAlternatives && q.length <= MAX_CHARS_WITH_ALTERNATIVES ? ALTERNATIVE_COUNT : 0;
  return { q, source, target, alternatives, glossary: parseGlossary(target).terms, with_confidence: true };
}

function getRequestKey() {
  return JSON.stringify(buildFields());
}

/** Return the translation, unless the text or a choice has changed since it was requested. */
export function getCurrentTranslation() {
  return state.translation?.requestKey === getRequestKey() ? state.translation : undefined;
}

export function getTextError() {
  return state.textFailure.requestKey === getRequestKey() ? state.textFailure.message : "";
}

/** Return why the chosen direction cannot be translated, or an empty string. */
export function describeInvalidDirection() {
  const { source, target } = state.choices;
  if (!target) return "This server's model does not translate.";
  if (source === target) return `Both languages are ${getLanguageName(target)}. Choose a different one.`;
  if (listTargets(source).includes(target)) return "";
  return `This server cannot translate from ${getLanguageName(source)} into ${getLanguageName(target)}.`;
}

export function isTranslationPending() {
  const hasText = Boolean(state.session.text.trim());
  return hasText && !describeInvalidDirection() && !getCurrentTranslation() && !getTextError();
}

/** Cancel an outdated request, and start one for the current text after the typing delay. */
export function scheduleTranslation() {
  const requestKey = getRequestKey();
  if (pendingRequest?.requestKey === requestKey) return;
  pendingRequest?.controller.abort();
  pendingRequest = undefined;
  if (!isTranslationPending() || !canSendRequests()) return;
  const controller = new AbortController();
  pendingRequest = { requestKey, controller };
  setTimeout(requestTranslation, TYPING_DELAY_MILLISECONDS, requestKey, controller.signal);
}

/**
 * @param {string} requestKey
 * @param {AbortSignal} signal
 */
async function requestTranslation(requestKey, signal) {
  const fields = JSON.parse(requestKey);
  try {
    const response = await postJson("translate", fields, signal);
    if (signal.aborted) return;
    const { translatedText: text, confidence, alternatives = [], detectedLanguage: detection } = response;
    const detectedLanguage = detection?.confidence ? detection.language : undefined;
    state.translation = { requestKey, text, target: fields.target, confidence, alternatives, detectedLanguage };
    state.textFailure = { requestKey: "", message: "" };
  } catch (error) {
    if (signal.aborted) return;
    state.textFailure = { requestKey, message: getErrorMessage(error) };
  }
  updateState(() => (pendingRequest = undefined));
}

/** Swap the languages, or explain why that is impossible. Only a current translation replaces the text. */
export function swapLanguages() {
  const { choices, session } = state;
  const translation = getCurrentTranslation();
  const source = choices.source === "auto" ? translation?.detectedLanguage : choices.source;
  if (!source) {
    state.textNotice = "The source language is not known yet. Choose it, or wait for the translation.";
  } else if (!listSources().includes(choices.target) || !listTargets(choices.target).includes(source)) {
    state.textNotice = `This server cannot translate from ${getLanguageName(choices.target)} into ${getLanguageName(source)}.`;
  } else {
    const isUndo = Boolean(session.text) && session.text === lastSwap.translatedText;
    const text = isUndo ? lastSwap.typedText : (translation?.text ?? session.text);
    lastSwap = { typedText: session.text, translatedText: isUndo ? "" : text };
    [choices.source, choices.target, session.text] = [choices.target, source, text];
    Object.assign(state, { translation: undefined, textNotice: "" });
  }
}
