// The Text view.

import { copyText, getElement, renderConfidence, renderElement, renderList, setProperties } from "../dom.js";
import {
  describeInvalidDirection,
  getCurrentTranslation,
  getTextError,
  isTranslationPending,
  swapLanguages,
} from "../jobs/text.js";
import { getLanguageName, listSources, listTargets, parseGlossary } from "../languages.js";
import { state, updateState } from "../store.js";
import { openLanguagePicker } from "./language-picker.js";

export function listenToTextView() {
  const { choices, session } = state;
  const [textInput, glossaryInput, alternativesInput] = ["#source-text", "#glossary", "#show-alternatives"].map((id) =>
    getElement(id),
  );

  function setDirection(/** @type {{source?: string, target?: string}} */ direction) {
    Object.assign(choices, direction);
    state.textNotice = "";
  }

  textInput.oninput = () =>
    updateState(() => {
      session.text = textInput.value;
      state.textNotice = "";
    });
  glossaryInput.oninput = () => updateState(() => (choices.glossaries[choices.target] = glossaryInput.value));
  alternativesInput.oninput = () => updateState(() => (choices.showsAlternatives = alternativesInput.checked));
  getElement("#source").onclick = () => openLanguagePicker(listSources(), (source) => setDirection({ source }));
  getElement("#target").onclick = () =>
    openLanguagePicker(listTargets(choices.source), (target) => setDirection({ target }), choices.source);
  getElement("#swap").onclick = () => updateState(swapLanguages);
  getElement("#copy-translation").onclick = () =>
    copyText(getElement("#copy-translation"), state.translation?.text ?? "");
}

export function renderTextView() {
  const { choices, session } = state;
  const current = getCurrentTranslation();
  const translation = isTranslationPending() ? state.translation : current; // the previous one stays while typing
  const [detected, targetName] = [translation?.detectedLanguage, getLanguageName(choices.target)];
  const sourceName =
    choices.source === "auto" && detected ? `${getLanguageName(detected)} (detected)` : getLanguageName(choices.source);
  const isUnchanged = current?.text === session.text && detected === choices.target;
  const { invalidLine } = parseGlossary(choices.target);
  const notices = [
    state.textNotice,
    describeInvalidDirection(),
    isUnchanged && `The text is already in ${targetName}. Choose a different target language.`,
    invalidLine && `The glossary line “${invalidLine}” is ignored; expected term = translation.`,
  ];
  const lang = translation?.target ?? "";
  const dir = state.capabilities?.rightToLeftLanguages.includes(lang) ? "rtl" : "ltr";

  renderElement("#source", { textContent: sourceName, ariaLabel: `Translate from: ${sourceName}` });
  renderElement("#target", { textContent: targetName, ariaLabel: `Translate into: ${targetName}` });
  renderElement("#source-text", { value: session.text });
  renderElement("#text-output", { ariaBusy: String(isTranslationPending()) });
  renderElement("#translation", { textContent: translation?.text ?? "", lang, dir });
  renderList(getElement("#alternatives"), "alternative", translation?.alternatives ?? [], (row, textContent) =>
    setProperties(row, { textContent, lang }),
  );
  renderElement("#text-details", { hidden: !translation });
  renderConfidence(getElement("#text-confidence"), isUnchanged ? undefined : translation?.confidence);
  renderElement("#text-notice", { textContent: notices.find(Boolean) || "" });
  renderElement("#text-error", { textContent: getTextError() });
  renderElement("#show-alternatives", { checked: choices.showsAlternatives });
  renderElement("#glossary-title", { textContent: `Glossary for ${targetName}` });
  renderElement("#glossary", { value: choices.glossaries[choices.target] ?? "" });
}
