// Getting pictures and labels from the user.

import { addressOf, link, upload } from "./api.js";
import { el, notify } from "./dom.js";

// Opens a file in the tag view if that is showing, and otherwise searches by it.
export async function openFile(file) {
  if (!file) return;
  try {
    const view = location.hash.startsWith("#/tag") ? "tag" : "search";
    location.hash = link(view, addressOf(await upload(file)));
  } catch (error) {
    notify(`${file.name}: ${error.message}`);
  }
}

export const filePicker = (compact) =>
  el("label", { class: compact ? "drop compact" : "drop" },
    el("input", { type: "file", onchange: ({ target }) => openFile(target.files[0]) }),
    el("strong", {}, compact ? "Use another picture" : "Drop a picture here"),
    el("span", { class: "faint" }, compact ? "drop, paste or click" : "or paste one, or click to choose"));

export function labelField(info, placeholder, onEnter) {
  const input = el("input", { list: "known-labels", placeholder, "aria-label": placeholder });
  const known = el("datalist", { id: "known-labels" }, Object.keys(info.labels).map((value) => el("option", { value })));
  const onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) onEnter(input.value.trim());
    input.value = "";
  };
  return { input, form: el("form", { class: "row", onsubmit }, input, known) };
}
