// Pictures in a grid, and moving between them with the arrow keys.

import { keyOf, link, thumbnail } from "./api.js";
import { el, svg } from "./dom.js";

export function nameOf({ path, time }) {
  const name = path ? path.split(/[\\/]/).pop() : "Your picture";
  if (time == null) return name;
  return `${name} at ${Math.floor(time / 60)}:${String(Math.floor(time % 60)).padStart(2, "0")}`;
}

export const image = (picture, size) =>
  el("img", {
    src: thumbnail(picture, size),
    alt: nameOf(picture),
    loading: "lazy",
    draggable: "false",
    onerror: ({ target }) => target.classList.add("broken"),
  });

// Drawn in the picture's own pixels, and letterboxed just as the image under it is.
export const overlay = ({ size: [width, height] }, ...shapes) =>
  svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" },
    svg("svg", { width, height }, shapes));

export const chip = (text, attributes = {}, ...rest) =>
  el(attributes.href ? "a" : "span", { class: "chip", ...attributes }, text, rest);

export function card(hit, { view = "search", badge, details } = {}) {
  const outline = hit.match && overlay(hit, svg("polygon", { points: hit.match.corners.join(" ") }));
  return el("li", { class: "card" },
    el("a", { class: "photo", href: link(view, { image: keyOf(hit) }), title: hit.path },
      image(hit), outline, badge && el("span", { class: "badge" }, badge)),
    el("div", { class: "caption" },
      el("span", { class: "name" }, nameOf(hit)),
      hit.labels.length > 0 && el("span", { class: "faint" }, hit.labels.join(", "))),
    details);
}

function moveFocus(event) {
  const cards = [...event.currentTarget.children];
  const from = cards.indexOf(event.target.closest("li"));
  const columns = cards.filter((other) => other.offsetTop === cards[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  cards[from + step]?.querySelector("a").focus();
}

export const grid = (cards, kind = "") => el("ul", { class: `grid ${kind}`, onkeydown: moveFocus }, cards);
