// The query picture, on which a box can be dragged or typed.

import { image, overlay } from "./cards.js";
import { el, svg } from "./dom.js";

const SMALLEST_DRAG = 8; // Screen pixels; anything less is a click.

export function regionPicker(picture, box, onChange) {
  const rectangle = svg("rect");
  const canvas = overlay(picture, rectangle);
  const draw = ([x, y, width, height]) =>
    Object.entries({ x, y, width, height }).forEach(([name, value]) => rectangle.setAttribute(name, value));
  if (box) draw(box);

  const pixel = ({ clientX, clientY }) => {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(canvas.getScreenCTM().inverse());
    return [x, y].map((value, axis) => Math.round(Math.min(Math.max(value, 0), picture.size[axis])));
  };
  const between = (first, second) => {
    const [[x1, y1], [x2, y2]] = [pixel(first), pixel(second)];
    return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x1 - x2), Math.abs(y1 - y2)];
  };

  let start = null;
  const frame = el("div", {
    class: "photo query",
    onpointerdown(event) {
      start = event;
      frame.setPointerCapture(event.pointerId);
    },
    onpointermove: (event) => start && draw(between(start, event)),
    onpointerup(event) {
      if (!start) return;
      const moved = Math.min(Math.abs(event.clientX - start.clientX), Math.abs(event.clientY - start.clientY));
      const chosen = between(start, event);
      start = null;
      draw(box ?? [0, 0, 0, 0]);
      if (moved >= SMALLEST_DRAG) onChange(chosen.join());
    },
  }, image(picture, "large"), canvas);

  const field = el("input", {
    "aria-label": "Region: x, y, width, height",
    placeholder: "Drag a box, or type x,y,w,h",
    value: box?.join(),
    onchange: () => onChange(field.value.trim()),
  });
  const clear = box && el("button", { onclick: () => onChange(null) }, "Whole picture");
  return [frame, el("div", { class: "row" }, field, clear)];
}
