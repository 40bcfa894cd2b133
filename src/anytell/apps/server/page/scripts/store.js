// The single state store. Event handlers and responses change `state` through `updateState`; views only read it.

const STORAGE_KEY = "anytell";

/** Kept in `localStorage`. */
const choices = {
  source: "auto",
  target: "",
  showsAlternatives: false,
  glossaries: /** @type {Record<string, string>} */ ({}), // by target language
  style: "short",
  captionLanguages: /** @type {string[]} */ ([]),
  documentSource: "auto",
  documentTargets: /** @type {string[]} */ ([]),
  recentLanguages: /** @type {string[]} */ ([]),
};

/** Kept in `sessionStorage`, so it survives a reload but ends with the tab. */
const session = { text: "", question: "", apiKey: "" };

/** @type {["localStorage" | "sessionStorage", object][]} */
const persistedObjects = [
  ["localStorage", choices],
  ["sessionStorage", session],
];

export const state = {
  choices,
  session,
  view: /** @type {ViewName} */ ("text"),
  capabilities: /** @type {Capabilities | undefined} */ (undefined),
  languages: /** @type {SourceLanguage[]} */ ([]),
  isOffline: false,
  isKeyRequired: false,
  isKeyRejected: false,
  notice: "",
  progress: /** @type {Progress | undefined} */ (undefined),
  translation: /** @type {Translation | undefined} */ (undefined),
  textFailure: { requestKey: "", message: "" },
  textNotice: "",
  images: /** @type {ImageItem[]} */ ([]),
  hasUnsavedCaptions: false,
  documents: /** @type {DocumentItem[]} */ ([]),
};

/** @type {(() => void)[]} */
const subscribers = [];
let isNotificationPending = false;

/** @param {() => void} subscriber */
export function subscribe(subscriber) {
  subscribers.push(subscriber);
}

/**
 * Apply `mutate`, then notify the subscribers once for all changes of the current task.
 * @param {() => unknown} [mutate]
 */
export function updateState(mutate) {
  mutate?.();
  if (isNotificationPending) return;
  isNotificationPending = true;
  queueMicrotask(() => {
    isNotificationPending = false;
    for (const subscriber of subscribers) subscriber();
    accessStorage((storage, values) => storage.setItem(STORAGE_KEY, JSON.stringify(values)));
  });
}

export function restoreState() {
  accessStorage((storage, values) => Object.assign(values, JSON.parse(storage.getItem(STORAGE_KEY) ?? "{}")));
}

/** @param {(storage: Storage, values: object) => void} access */
function accessStorage(access) {
  for (const [storageName, values] of persistedObjects) {
    try {
      access(window[storageName], values);
    } catch {
      // The storage is disabled or full. The page works without it.
    }
  }
}
