// One picture of a set. Only the card at the cursor takes the Tab key; the arrow keys reach the rest.

import { keyOf, nameOf } from "../pictures.js";
import { address } from "../state/address.js";
import { labels } from "../state/labels.js";
import { html } from "../ui.js";
import { Outline, Photo } from "./photo.js";

export const similarTo = (picture) => address.to("search", { image: keyOf(picture) });

export function Card({ set, at, badge, tools, children }) {
  const picture = set.pictures[at];
  const key = keyOf(picture);
  const isSelected = set.selected.has(key);

  function onClick(event) {
    if (!event.shiftKey && (event.ctrlKey || event.metaKey)) return; // The browser opens a tab.
    event.preventDefault();
    set.cursor = at;
    const isByPointer = event.detail > 0;
    if (event.shiftKey || (isByPointer && set.selected.size)) set.toggle(at, event.shiftKey);
    else address.open(key);
  }
  return html`
    <li class="card ${isSelected ? "selected" : ""}" data-at=${at}>
      <a class="photo" href=${address.with({ open: key })} title=${picture.path}
        tabindex=${at === set.cursor ? 0 : -1} onClick=${onClick}>
        <${Photo} picture=${picture} /><${Outline} picture=${picture} />
        ${badge && html`<span class="badge">${badge}</span>`}
      </a>
      <input type="checkbox" tabindex="-1" aria-label="Select ${nameOf(picture)}" checked=${isSelected}
        onClick=${(event) => set.toggle(at, event.shiftKey)} />
      <div class="tools">
        ${tools}
        <a href=${similarTo(picture)} tabindex="-1" title="Find similar" aria-label="Find similar to ${nameOf(picture)}">
          <span class="lens" />
        </a>
      </div>
      <div class="caption">
        <span class="name">${nameOf(picture)}</span>
        <span class="faint labels">${labels.of(picture).join(", ")}</span>
        ${children}
      </div>
    </li>`;
}
