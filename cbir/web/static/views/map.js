// The map view: the collection, one node of the Evolving Tree at a time.

import { get, Problem } from "../api.js";
import { Gallery } from "../parts/gallery.js";
import { Photo } from "../parts/photo.js";
import { address } from "../state/address.js";
import { notices } from "../state/notices.js";
import { usePictureSet } from "../state/set.js";
import { count, html } from "../ui.js";

/** @returns {import("../state/set.js").Source} */
function branch() {
  const { parameters } = address;
  const node = Number(parameters.get("node")) || 0;
  return async (set, limit) => {
    const version = set.about?.version ?? (node ? (parameters.get("version") ?? "none") : null);
    try {
      const here = await get(`map/${node}`, { version, offset: set.pictures.length, limit });
      return {
        pictures: here.images,
        isLast: here.images.length < limit,
        about: { ...here, total: here.size },
      };
    } catch (error) {
      if (error instanceof Problem && error.status === 410 && set.isShown) {
        notices.say("The index has changed, so the map was drawn anew.");
        address.reload("#/map");
      }
      throw error;
    }
  };
}

const Branch = ({ href, size, images, labels }) => html`
  <li class="card">
    <a class="mosaic of${images.length}" href=${href} aria-label="Open a branch of ${count(size, "picture")}">
      ${images.map((picture) => html`<${Photo} picture=${picture} />`)}
    </a>
    <div class="caption">
      <strong>${count(size, "picture")}</strong>
      <span class="faint">${Object.keys(labels).join(", ")}</span>
    </div>
  </li>`;

export function MapView() {
  const set = usePictureSet(branch);
  const { trail = [], children = [], labels = {}, version } = set.about ?? {};
  const link = (node) => address.with({ node: node || null, version: node ? version : null });
  return html`
    <${Gallery} set=${set} title=${trail.length ? "A branch" : "Everything"}>
      <nav class="chips active" aria-label="Path from the root, and labels">
        ${trail.map((node, depth) => html`<a class="button" href=${link(node)}>${depth ? `Level ${depth}` : "Everything"}</a>`)}
        ${Object.entries(labels).map(
          ([label, number]) => html`
          <a class="chip" href=${address.to("search", { label })}>${label} <small>${number}</small></a>`,
        )}
      </nav>
      ${
        children.length > 0 &&
        html`
        <ul class="grid branches">${children.map((child) => html`<${Branch} href=${link(child.node)} ...${child} />`)}</ul>
        <h2>All of them, the most typical first</h2>`
      }
    <//>`;
}
