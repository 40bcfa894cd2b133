// The views and their URLs.

import { getElement, renderElement, setProperties } from "./dom.js";
import { state, updateState } from "./store.js";

/** @type {ViewName[]} */
const VIEW_NAMES = ["text", "images", "documents"];

function readLocation() {
  updateState(() => (state.view = VIEW_NAMES.find((name) => location.pathname.endsWith(`/${name}`)) ?? "text"));
}

/** @param {ViewName} view */
export function navigateToView(view) {
  if (view !== state.view) history.pushState(null, "", view);
  state.notice = "";
  readLocation();
}

export function listenForNavigation() {
  for (const view of VIEW_NAMES) {
    getElement(`nav [data-view=${view}]`).onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      navigateToView(view);
    };
  }
  window.onpopstate = readLocation;
  readLocation();
}

export function renderNavigation() {
  for (const view of VIEW_NAMES) {
    const link = getElement(`nav [data-view=${view}]`);
    setProperties(link, { ariaCurrent: view === state.view ? "page" : null });
    renderElement(`#${view}-view`, { hidden: view !== state.view || !state.capabilities });
    if (view === state.view) document.title = `${link.textContent} · anytell`;
  }
}
