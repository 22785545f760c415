// The map view: the collection, one node of the Evolving Tree at a time.

import { PAGE, get, link } from "./api.js";
import { card, chip, grid, image } from "./cards.js";
import { count, el, endless } from "./dom.js";

const branch = ({ node, size, images, labels }) =>
  el("li", { class: "card" },
    el("a", { class: `mosaic of${images.length}`, href: link("map", { node }), "aria-label": `Open a branch of ${count(size, "picture")}` },
      images.map((picture) => image(picture))),
    el("div", { class: "caption" },
      el("strong", {}, count(size, "picture")),
      el("span", { class: "faint" }, Object.keys(labels).join(", "))));

export async function mapView(parameters) {
  const path = `map/${Number(parameters.get("node"))}`;
  const here = await get(path, { limit: PAGE });
  const trail = here.trail.map((node, depth) => [el("a", { href: link("map", { node }) }, depth ? `Level ${depth}` : "Everything"), "›"]);
  const cards = ({ images }) => images.map((hit) => card(hit));
  return el("div", {},
    el("div", { class: "toolbar" },
      el("nav", { class: "trail", "aria-label": "Path from the root" }, trail, el("h1", {}, count(here.size, "picture"))),
      el("div", { class: "chips" }, Object.entries(here.labels).map(([label, number]) =>
        chip(label, { href: link("search", { label }) }, el("small", {}, number))))),
    here.children.length > 0 && [grid(here.children.map(branch), "branches"), el("h2", {}, "All of them, the most typical first")],
    endless(grid(cards(here)), PAGE, async (offset) => cards(await get(path, { offset, limit: PAGE }))));
}
