// The server's languages, the initial choices among them, and the glossary.

import { state } from "./store.js";

/** @param {string} code */
export function getLanguageName(code) {
  if (code === "auto") return "Detect language";
  const languages = [...state.languages, ...(state.capabilities?.captionLanguages ?? [])];
  return languages.find((language) => language.code === code)?.name ?? code;
}

export function listSources() {
  const sources = state.languages.filter(({ code, targets }) => targets.some((target) => target !== code));
  return ["auto", ...sources.map(({ code }) => code)];
}

/** @param {string} source A language code, or "auto" for the targets of every language. */
export function listTargets(source) {
  const sources = state.languages.filter(({ code }) => source === "auto" || code === source);
  return [...new Set(sources.flatMap(({ targets }) => targets))];
}

export function listCaptionLanguages() {
  if (state.choices.style !== "short") return [...new Set(["en", ...listTargets("en")])];
  return state.capabilities?.captionLanguages.map(({ code }) => code) ?? [];
}

/**
 * Return the first of the browser's languages that is in `codes`.
 * @param {string[]} codes
 */
function findBrowserLanguage(codes) {
  const locales = navigator.languages.map((tag) => new Intl.Locale(tag).maximize());
  const candidates = locales.flatMap(({ language, script }) => [`${language}-${script}`, language]);
  return candidates.find((code) => codes.includes(code));
}

/** Replace each choice that is unset, or that this server does not support, with a default. */
export function applyDefaultChoices() {
  const { choices, capabilities } = state;
  const targets = listTargets("auto");
  const foreignTargets = targets.filter((code) => code !== "en");
  const isEnglishBrowser = navigator.language.startsWith("en");
  const fallbackTarget = !isEnglishBrowser && targets.includes("en") ? "en" : (foreignTargets[0] ?? targets[0] ?? "");
  if (!targets.includes(choices.target)) choices.target = findBrowserLanguage(foreignTargets) ?? fallbackTarget;
  if (!listSources().includes(choices.source)) choices.source = "auto";
  if (!listSources().includes(choices.documentSource)) choices.documentSource = "auto";
  choices.documentTargets = choices.documentTargets.filter((code) => targets.includes(code));
  if (!choices.documentTargets.length && choices.target) choices.documentTargets = [choices.target];
  if (!["question", ...(capabilities?.captionStyles ?? [])].includes(choices.style)) choices.style = "short";
  const codes = listCaptionLanguages();
  choices.captionLanguages = choices.captionLanguages.filter((code) => codes.includes(code));
  if (!choices.captionLanguages.length && codes.length) {
    choices.captionLanguages = [findBrowserLanguage(codes) ?? (codes.includes("en") ? "en" : codes[0])];
  }
}

/**
 * Parse the glossary for `target`. A tab, as pasted from a spreadsheet, also separates a term from its translation.
 * @param {string} target
 */
export function parseGlossary(target) {
  const lines = (state.choices.glossaries[target] ?? "").split("\n").filter((line) => line.trim());
  const matches = lines.map((line) => line.trim().match(/^([^=\t]+)[=\t](.+)$/));
  const entries = matches.flatMap((match) => (match ? [[match[1].trim(), match[2].trim()]] : []));
  return { terms: Object.fromEntries(entries), invalidLine: lines[matches.indexOf(null)] };
}
