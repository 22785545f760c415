// Routing by the address's fragment, and what all views share.

import { get } from "./api.js";
import { count, el, failure, message, notify } from "./dom.js";
import { duplicatesView } from "./duplicates.js";
import { openFile } from "./inputs.js";
import { mapView } from "./map.js";
import { searchView } from "./search.js";
import { tagView } from "./tag.js";

const VIEWS = new Map(Object.entries({ search: searchView, map: mapView, tag: tagView, duplicates: duplicatesView }));
const WATCH_MILLISECONDS = 4000;
const main = document.querySelector("main");
const scrolled = new Map();
let latestRender = 0;
let shownRevision = null;

async function currentInfo() {
  const info = await get("info");
  document.querySelector("#status").textContent = count(info.images, "picture");
  return info;
}

async function content(view, parameters) {
  const info = await currentInfo();
  shownRevision = info.revision;
  if (!info.images) return message("This index has no pictures yet", "Add some with: cbir index FOLDER");
  return VIEWS.get(view)(parameters, info);
}

async function render() {
  const [, name, query] = location.hash.match(/^#\/(\w+)\??(.*)/s) ?? [];
  const view = VIEWS.has(name) ? name : "search";
  const turn = ++latestRender;
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.hash === `#/${view}` ? "page" : null;
  }
  main.ariaBusy = "true";
  const node = await content(view, new URLSearchParams(query)).catch(failure);
  if (turn !== latestRender) return; // The user has moved on.
  notify();
  main.replaceChildren(node);
  main.ariaBusy = "false";
  main.focus({ preventScroll: true });
  scrollTo(0, scrolled.get(location.href) ?? 0);
}

// Results are not replaced under the user's hands; a new index is offered instead.
async function watch() {
  const info = document.hidden ? null : await currentInfo().catch(() => null);
  if (info && info.revision !== shownRevision) {
    shownRevision = info.revision;
    notify("The index was updated. ", el("button", { onclick: render }, "Refresh"));
  }
  setTimeout(watch, WATCH_MILLISECONDS);
}

history.scrollRestoration = "manual";
addEventListener("hashchange", ({ oldURL }) => {
  scrolled.set(oldURL, scrollY);
  render();
});
addEventListener("paste", ({ clipboardData }) => openFile(clipboardData.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  openFile(event.dataTransfer.files[0]);
});
render().then(() => setTimeout(watch, WATCH_MILLISECONDS));
