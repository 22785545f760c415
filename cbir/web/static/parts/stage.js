// One or two large pictures, which zoom and pan together.

import { keyOf } from "../pictures.js";
import { html, useEffect, useRef, useState } from "../ui.js";
import { Outline, Photo } from "./photo.js";

const WHOLE = { zoom: 1, x: 0, y: 0 }; // x and y are shifts, in shares of a pane.
const MOST_ZOOM = 32;
const STEP = 2;
const WHEEL_PIXELS = 300; // For each step.

function bounded(zoom, x, y) {
  const within = (shift) => Math.min(Math.max(shift, (1 - zoom) / 2), (zoom - 1) / 2);
  return { zoom, x: within(x), y: within(y) };
}

/** Zooms by a factor, and keeps a point where it is. */
function zoomed({ zoom, x, y }, factor, [aboutX, aboutY] = [0, 0]) {
  const next = Math.min(Math.max(zoom * factor, 1), MOST_ZOOM);
  return bounded(next, aboutX + ((x - aboutX) * next) / zoom, aboutY + ((y - aboutY) * next) / zoom);
}

/** @returns {[number, number]} */
function pointOf({ currentTarget, clientX, clientY }) {
  const { left, top, width, height } = currentTarget.getBoundingClientRect();
  return [(clientX - left) / width - 0.5, (clientY - top) / height - 0.5];
}

/** The state of a stage. It starts whole whenever `key` changes. */
export function useZoom(key) {
  const [view, setView] = useState(WHOLE);
  useEffect(() => setView(WHOLE), [key]);
  return { view, setView, step: (direction) => setView((last) => zoomed(last, STEP ** direction)) };
}

export function Stage({ panes, zoom: { view, setView } }) {
  const pointers = useRef(new Map()).current;

  function onPointerMove(event) {
    const [before, now] = [pointers.get(event.pointerId), pointOf(event)];
    if (!before) return;
    pointers.set(event.pointerId, now);
    const other = [...pointers.values()].find((point) => point !== now);
    const apart = ([x, y]) => Math.hypot(x - other[0], y - other[1]) + 1e-6;
    if (other) setView((last) => zoomed(last, apart(now) / apart(before), other));
    else setView(({ zoom, x, y }) => bounded(zoom, x + now[0] - before[0], y + now[1] - before[1]));
  }
  const handlers = {
    onPointerMove,
    onPointerDown(event) {
      event.currentTarget.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, pointOf(event));
    },
    onLostPointerCapture: (event) => pointers.delete(event.pointerId),
    onDblClick: (event) => setView(view.zoom > 1 ? WHOLE : zoomed(view, STEP ** 2, pointOf(event))),
    onWheel(event) {
      const point = pointOf(event);
      event.preventDefault();
      setView((last) => zoomed(last, STEP ** (-event.deltaY / WHEEL_PIXELS), point));
    },
  };
  const transform = `translate(${100 * view.x}%, ${100 * view.y}%) scale(${view.zoom})`;
  // Each size covers the last as it arrives, so something is shown at once.
  const sizes = view.zoom > 1 ? ["small", "screen", "full"] : ["small", "screen"];
  return html`
    <div class="stage">
      ${panes.map(
        ({ picture, caption }) => html`
        <figure key=${keyOf(picture)}>
          <div class="pane" ...${handlers}>
            <div class="photo" style=${{ transform }}>
              ${sizes.map((size) => html`<${Photo} key=${size} picture=${picture} size=${size} />`)}
              <${Outline} picture=${picture} />
            </div>
          </div>
          ${caption && html`<figcaption>${caption}</figcaption>`}
        </figure>`,
      )}
    </div>`;
}
