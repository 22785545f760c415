// Any set of pictures: its toolbar, its cards and keys, what is done with a selection, and the large view.

import { keyOf } from "../pictures.js";
import { address } from "../state/address.js";
import { labels } from "../state/labels.js";
import { count, html, isNoShortcut, useEffect, useLayoutEffect, useStore } from "../ui.js";
import { Card, similarTo } from "./card.js";
import { Grid } from "./grid.js";
import { Failure, Waiting } from "./messages.js";
import { SelectionBar } from "./selection.js";
import { Viewer } from "./viewer.js";

const cardAt = (at) => document.querySelector(`.card[data-at="${at}"] > a`);

/** Puts the cursor on a picture, scrolling to where its card will be if there is none yet. */
function focusCard(set, at) {
  const grid = document.querySelector(".window > .grid");
  const focus = () => /** @type {HTMLElement | null} */ (cardAt(at))?.focus();
  if (!cardAt(at) && grid instanceof HTMLElement && grid.parentElement) {
    const row = Math.floor(at / Number(grid.dataset.columns));
    scrollBy(
      0,
      grid.parentElement.getBoundingClientRect().top + row * Number(grid.dataset.pitch) - innerHeight / 2,
    );
    requestAnimationFrame(() => requestAnimationFrame(focus));
  }
  set.cursor = at;
  set.changed();
  focus();
}

function onCardKey(event, set, keys) {
  const card = event.target.closest(".card[data-at]");
  if (event.key === "Escape" && set.selected.size) set.select([]);
  if (!card) return;
  if (event.key === "a" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    set.selectAll();
  }
  if (isNoShortcut(event)) return;
  const at = Number(card.dataset.at);
  const columns = Number(card.parentElement.dataset.columns ?? 1);
  const move = (step) => () => set.pictures[at + step] && focusCard(set, at + step);
  const action = {
    ArrowLeft: move(-1),
    ArrowRight: move(1),
    ArrowUp: move(-columns),
    ArrowDown: move(columns),
    " ": !event.target.matches("button") && (() => set.toggle(at, event.shiftKey)),
    f: () => address.go(similarTo(set.pictures[at])),
    ...keys,
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action(set.pictures[at]);
}

/** Brings the focus back to the cursor when the large view closes, or when its element has left the page. */
function useKeptFocus(set, open) {
  useEffect(() => {
    if (open) set.reach(open); // After a reload, it may lie far down.
  }, []);
  useLayoutEffect(() => {
    if (open) {
      return () => {
        const isAtCursor = set.pictures[set.cursor] && keyOf(set.pictures[set.cursor]) === open;
        const at = isAtCursor ? set.cursor : set.pictures.findIndex((picture) => keyOf(picture) === open);
        requestAnimationFrame(
          () => set.isShown && at >= 0 && !address.parameters.has("open") && focusCard(set, at),
        );
      };
    }
    function onKeyDown(event) {
      const isLost = event.target === document.body && set.pictures.length > 0 && !isNoShortcut(event);
      if (!isLost || !["ArrowLeft", "ArrowRight", "Tab"].includes(event.key)) return;
      event.preventDefault();
      focusCard(set, set.cursor);
    }
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, [open]);
}

/**
 * `card` draws a picture, or `layout` all of them. `tools` join the toolbar, `actions` the selection's
 * bar, and `details` the large view. `beside` gives the picture that one is compared with there.
 */
export function Gallery({
  set,
  title,
  tools,
  empty,
  card = Card,
  layout = Grid,
  keys,
  actions,
  details,
  beside,
  children,
}) {
  useStore(labels);
  const open = address.parameters.get("open");
  const total = set.about?.total ?? (set.isComplete ? set.pictures.length : null);
  const hasPictures = set.pictures.length > 0;
  useKeptFocus(set, open);
  return html`
    <section class="gallery" aria-label="Pictures" onKeyDown=${(event) => onCardKey(event, set, keys)}>
      <div class="toolbar">
        <h1>${title} ${total != null && html`<small>${count(total, "picture")}</small>`}</h1>
        ${hasPictures && html`<button onClick=${() => set.selectAll()}>Select all${set.isEndless && " seen"}</button>`}
        ${tools}
      </div>
      ${children}
      ${hasPictures && html`<${layout} set=${set} card=${card} />`}
      ${set.error ? html`<${Failure} error=${set.error} retry=${() => set.retry()} />` : null}
      ${!set.error && !hasPictures && (set.about ? empty : html`<${Waiting} progress=${set.progress} />`)}
      ${set.selected.size > 0 && html`<${SelectionBar} set=${set} actions=${actions} />`}
    </section>
    ${open && html`<${Viewer} set=${set} open=${open} details=${details} beside=${beside} />`}`;
}
