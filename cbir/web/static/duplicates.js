// The duplicates view: groups side by side. It only shows; nothing is deleted.

import { get } from "./api.js";
import { card, grid } from "./cards.js";
import { count, el, endless, failure, message } from "./dom.js";

const GROUPS_AT_ONCE = 30;
const POLL_MILLISECONDS = 300;
const KINDS = { identical: "Identical files", copy: "Copies", variant: "Variants", crop: "Crops" };

const fileSize = (bytes) => (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`);

const group = ({ kind, images, spare, reason }) =>
  el("section", { class: "group" },
    el("h2", {}, KINDS[kind]),
    el("p", { class: "faint" }, `Keep the first, as ${reason}.`),
    grid(images.map((hit, at) => card({ ...hit, labels: [] }, {
      badge: spare.includes(hit.path) ? "spare" : !at && "keep",
      details: el("div", { class: "caption" },
        el("span", {}, `${hit.size.join(" × ")} · ${fileSize(hit.bytes)}`),
        el("span", { class: "faint folder", title: hit.path }, el("bdi", {}, hit.path.replace(/[^\\/]*$/, "")))),
    }))));

function finished(groups) {
  if (!groups.length) return [message("No duplicates", "No file is a copy or a crop of another.")];
  const page = (offset) => groups.slice(offset, offset + GROUPS_AT_ONCE).map(group);
  return [
    el("div", { class: "toolbar" }, el("h1", {}, `${count(groups.length, "group")} of duplicates`),
      el("span", { class: "faint" }, "Nothing is ever deleted from here.")),
    ...endless(el("div", { class: "groups" }, page(0)), GROUPS_AT_ONCE, page),
  ];
}

export async function duplicatesView() {
  const view = el("div");
  async function show() {
    const { groups, error, stage, done, total } = await get("duplicates");
    if (error) throw new Error(error);
    view.replaceChildren(...(groups ? finished(groups) : [message(`${stage}…`, el("progress", { value: done, max: total }))]));
    if (!groups) {
      setTimeout(() => view.isConnected && show().catch((reason) => view.replaceChildren(failure(reason))), POLL_MILLISECONDS);
    }
  }
  await show();
  return view;
}
