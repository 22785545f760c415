// A picture in a frame, with shapes over it.

import { nameOf, thumbnail } from "../pictures.js";
import { html, useLayoutEffect, useRef, useState } from "../ui.js";

export function Photo({ picture, size = "small" }) {
  const [broken, setBroken] = useState("");
  const src = thumbnail(picture, size);
  const image = useRef(/** @type {HTMLImageElement | null} */ (null));
  // A browser goes on fetching an image that has left the page, which would hold up those in sight.
  useLayoutEffect(() => {
    const shown = image.current;
    return () => shown?.removeAttribute("src");
  }, [src]);
  if (broken === src)
    return html`<span class="broken">${nameOf(picture)} has changed, or cannot be read</span>`;
  return html`
    <img key=${src} src=${src} alt=${nameOf(picture)} decoding="async" draggable=${false}
      ref=${image} onError=${() => setBroken(src)} />`;
}

/** Drawn in the picture's own pixels, and letterboxed just as the image under it is. */
export const Overlay = ({
  picture: {
    size: [width, height],
  },
  children,
}) => html`
  <svg viewBox="0 0 ${width} ${height}" aria-hidden="true"><svg width=${width} height=${height}>${children}</svg></svg>`;

export const Outline = ({ picture }) =>
  picture.match &&
  html`<${Overlay} picture=${picture}><polygon points=${picture.match.corners.join(" ")} /><//>`;
