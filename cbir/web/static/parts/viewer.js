// The large view of one picture of a set.

import { explain } from "../api.js";
import { current, folderOf, keyOf, measures, nameOf, original } from "../pictures.js";
import { address } from "../state/address.js";
import { labels } from "../state/labels.js";
import { notices } from "../state/notices.js";
import { html, isNoShortcut, useAnswer, useLayoutEffect, useRef } from "../ui.js";
import { similarTo } from "./card.js";
import { Editor } from "./editor.js";
import { Notice } from "./messages.js";
import { Stage, useZoom } from "./stage.js";

const Facts = ({ picture }) => html`
  <dl>
    <dt>Folder</dt>
    <dd><a href=${address.to("search", { folder: folderOf(picture) })}>${folderOf(picture)}</a></dd>
    <dt>${picture.taken ? "Taken" : "Modified"}</dt>
    <dd>${(picture.taken ?? picture.modified).replace("T", " ")}</dd>
    <dt>Size</dt>
    <dd>${measures(picture)}</dd>
  </dl>
  <div class="row">
    <a class="button" href=${similarTo(picture)}>Find similar</a>
    <a class="button" href=${original(picture)} download="">Original file</a>
  </div>`;

export function Viewer({ set, open, details, beside }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const zoom = useZoom(open);
  useLayoutEffect(() => dialog.current?.showModal(), []);

  // A picture may be in a set twice, as in two groups; then it is the one at the cursor.
  const isOpen = (picture) => picture && keyOf(picture) === open;
  const at = isOpen(set.pictures[set.cursor]) ? set.cursor : set.pictures.findIndex(isOpen);
  const { value: fresh, error } = useAnswer(async () => {
    const picture = await current(open);
    labels.learn([picture]);
    return picture;
  }, open);
  const picture = set.pictures[at] ?? fresh;

  const close = () => {
    dialog.current?.close();
    address.close();
  };
  async function go(step) {
    if (at < 0) return;
    if (at + step === set.pictures.length) await set.more();
    if (address.parameters.get("open") !== open) return;
    if (set.pictures[at + step]) {
      set.cursor = at + step;
      address.open(keyOf(set.pictures[at + step]));
    } else if (step > 0 && set.isComplete) {
      notices.say(`${notices.shown?.text ?? ""} That was the last picture.`, {
        action: notices.shown?.action,
      });
      close();
    }
  }
  const isLast = at < 0 || (set.isComplete && at + 1 === set.pictures.length);
  function onKeyDown(event) {
    const actions = { ArrowLeft: () => go(-1), ArrowRight: () => isLast || go(1), "-": () => zoom.step(-1) };
    if (!isNoShortcut(event))
      ({ ...actions, "+": () => zoom.step(1), "=": () => zoom.step(1) })[event.key]?.();
  }
  // On the window, since a button that is pressed may leave the page and take the focus with it.
  useLayoutEffect(() => {
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  });
  const onCancel = (event) => {
    event.preventDefault();
    close();
  };

  return html`
    <dialog ref=${dialog} class="viewer" aria-label="Large view" onCancel=${onCancel}>
      <div class="bar">
        <h2>${picture ? nameOf(picture) : "Picture"}</h2>
        <button aria-label="Zoom out" onClick=${() => zoom.step(-1)}>−</button>
        <button aria-label="Zoom in" onClick=${() => zoom.step(1)}>+</button>
        <button aria-label="Previous picture" aria-disabled=${at <= 0} onClick=${() => go(-1)}>‹</button>
        <button aria-label="Next picture" autofocus aria-disabled=${isLast} onClick=${() => isLast || go(1)}>›</button>
        <button aria-label="Close" onClick=${close}>×</button>
      </div>
      ${picture && html`<${Stage} zoom=${zoom} panes=${beside?.(picture) ?? [{ picture }]} />`}
      <div class="panel">
        ${error && html`<p class="fault" role="alert">${explain(error)}</p>`}
        ${picture && html`${details?.(picture)}<${Facts} picture=${picture} />`}
        ${picture && !error && html`<${Editor} picture=${picture} onNext=${() => go(1)} />`}
      </div>
      <${Notice} />
    </dialog>`;
}
