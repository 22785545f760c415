// The query picture, on which a box can be dragged or typed.

import { notices } from "../state/notices.js";
import { html, useRef, useState } from "../ui.js";
import { Overlay, Photo } from "./photo.js";

const SMALLEST_DRAG = 8; // Screen pixels; anything less is a click.
const BOX = /^\s*\d+([\s,]+\d+){3}\s*$/;

export const parseBox = (text) => (BOX.test(text ?? "") ? text.match(/\d+/g).map(Number) : null);

export function RegionPicker({ picture, box, onChange }) {
  const [dragged, setDragged] = useState(/** @type {number[] | null} */ (null));
  const [takesTouch, setTakesTouch] = useState(false); // Otherwise a finger scrolls the page.
  const start = useRef(/** @type {PointerEvent | null} */ (null));

  function between(first, second) {
    const toPicture = second.currentTarget.querySelector("svg").getScreenCTM().inverse();
    const [[x1, y1], [x2, y2]] = [first, second].map(({ clientX, clientY }) => {
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(toPicture);
      return [x, y].map((value, axis) => Math.round(Math.min(Math.max(value, 0), picture.size[axis])));
    });
    return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x1 - x2), Math.abs(y1 - y2)];
  }
  function stop() {
    start.current = null;
    setDragged(null);
  }
  const handlers = {
    onPointerDown(event) {
      if (event.pointerType === "touch" && !takesTouch) return;
      start.current = event;
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    onPointerMove: (event) => start.current && setDragged(between(start.current, event)),
    onPointerUp(event) {
      if (!start.current) return;
      const { clientX, clientY } = start.current;
      const chosen = between(start.current, event);
      const moved = Math.min(Math.abs(event.clientX - clientX), Math.abs(event.clientY - clientY));
      stop();
      if (moved >= SMALLEST_DRAG && chosen[2] && chosen[3]) onChange(chosen.join());
    },
    onPointerCancel: stop,
  };
  function onType({ target: { value } }) {
    if (value.trim() && !parseBox(value))
      notices.say("A box is four numbers of pixels: left, top, width and height.");
    else onChange(parseBox(value)?.join());
  }

  const [x, y, width, height] = dragged ?? box ?? [0, 0, 0, 0];
  return html`
    <div class="photo query ${takesTouch ? "drawing" : ""}" ...${handlers}>
      <${Photo} picture=${picture} size="large" />
      <${Overlay} picture=${picture}><rect ...${{ x, y, width, height }} /><//>
    </div>
    <div class="row region">
      <input aria-label="Box: left, top, width, height" placeholder="Drag a box, or type x,y,w,h"
        defaultValue=${box?.join() ?? ""} onChange=${onType} />
      <button class="by-touch" aria-pressed=${takesTouch} onClick=${() => setTakesTouch(!takesTouch)}>Draw a box</button>
      ${box && html`<button onClick=${() => onChange(null)}>Whole picture</button>`}
    </div>`;
}
