// Cards in a grid. Only the rows near the window are in the page, so any number scroll smoothly.

import { keyOf } from "../pictures.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../ui.js";

const SPARE_ROWS = 3;
const ROWS_AHEAD = 12; // The next page is asked for so long before it is needed.

function measure(frame) {
  const list = frame.firstElementChild;
  const { gridTemplateColumns, rowGap } = getComputedStyle(list);
  const pitch = list.firstElementChild.getBoundingClientRect().height + Number.parseFloat(rowGap);
  const above = -frame.getBoundingClientRect().top;
  return {
    columns: gridTemplateColumns.split(" ").length,
    pitch,
    first: Math.max(Math.floor(above / pitch) - SPARE_ROWS, 0),
    nRowsSeen: Math.max(Math.round((above + innerHeight) / pitch), 0),
  };
}

export function Grid({ set, card }) {
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  const [{ columns, pitch, first, nRowsSeen }, setWindow] = useState({
    columns: 1,
    pitch: 0,
    first: 0,
    nRowsSeen: 0,
  });
  const end = pitch ? nRowsSeen + SPARE_ROWS : 1;
  const nRows = Math.ceil(set.pictures.length / columns);

  useLayoutEffect(() => {
    function update() {
      const next = measure(frame.current);
      set.nSeen = Math.max(set.nSeen, next.nRowsSeen * next.columns);
      setWindow((last) => (Object.keys(next).every((name) => next[name] === last[name]) ? last : next));
    }
    update();
    for (const name of ["scroll", "resize"]) addEventListener(name, update);
    return () => {
      for (const name of ["scroll", "resize"]) removeEventListener(name, update);
    };
  }, []);
  useLayoutEffect(() => {
    if (pitch) scrollTo(0, set.scroll); // Only now is the page as long as it was.
  }, [pitch > 0]);
  useEffect(() => {
    if (pitch && end + ROWS_AHEAD > nRows) set.more();
  });

  const start = Math.min(first, nRows - 1) * columns;
  const shown = set.pictures.slice(start, Math.max(end * columns, start + 1));
  const isCursorShown = set.cursor >= start && set.cursor < start + shown.length;
  if (pitch && !isCursorShown && scrollY === set.scroll)
    set.cursor = Math.min(start + SPARE_ROWS * columns, set.pictures.length - 1);
  return html`
    <div ref=${frame} class="window" style=${{ height: pitch ? nRows * pitch : null, paddingTop: (start / columns) * pitch }}>
      <ul class="grid" data-columns=${columns} data-pitch=${pitch}>
        ${shown.map((picture, at) => html`<${card} key=${keyOf(picture) + (start + at)} set=${set} at=${start + at} />`)}
      </ul>
    </div>`;
}
