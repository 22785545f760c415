// The frame around the views.

import { KnownLabels, openFile } from "./parts/fields.js";
import { Failure, Message, Notice } from "./parts/messages.js";
import { address } from "./state/address.js";
import { index } from "./state/index.js";
import { labels } from "./state/labels.js";
import {
  count,
  html,
  once,
  render,
  sentence,
  useErrorBoundary,
  useLayoutEffect,
  useRef,
  useStore,
} from "./ui.js";
import { AuditView } from "./views/audit.js";
import { DuplicatesView } from "./views/duplicates.js";
import { MapView } from "./views/map.js";
import { SearchView } from "./views/search.js";
import { TagView } from "./views/tag.js";

const VIEWS = new Map(
  Object.entries({
    search: SearchView,
    map: MapView,
    tag: TagView,
    duplicates: DuplicatesView,
    audit: AuditView,
  }),
);

function View() {
  const [error, retry] = useErrorBoundary();
  if (error) return html`<${Failure} error=${error} retry=${retry} />`;
  if (index.info?.images === 0) {
    return html`<${Message} title="This index has no pictures yet"><p>Add some with: cbir index FOLDER</p><//>`;
  }
  return html`<${VIEWS.get(address.view) ?? SearchView} />`;
}

function App() {
  const { view, visit, parameters } = useStore(address);
  const { info, isReachable } = useStore(index);
  const { canUndo } = useStore(labels);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    if (!parameters.has("open")) main.current?.focus({ preventScroll: true });
    document.title = `${sentence(view)} · etree-cbir`;
  }, [visit]);
  return html`
    <header>
      <a class="brand" href="#/search"><img src="icon.svg" alt="" />etree-cbir</a>
      <nav aria-label="Views">
        ${[...VIEWS.keys()].map(
          (name) => html`
          <a href=${address.to(name)} aria-current=${name === view ? "page" : null}>${sentence(name)}</a>`,
        )}
      </nav>
      <span id="status">${isReachable ? info && count(info.images, "picture") : "The server does not answer"}</span>
      ${canUndo && html`<button aria-label="Undo the last change of labels" onClick=${once(() => labels.undo())}>↶<span> Undo</span></button>`}
    </header>
    <main ref=${main} tabindex="-1"><${View} key=${visit} /></main>
    ${!parameters.has("open") && html`<${Notice} />`}
    <${KnownLabels} />`;
}

addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof HTMLInputElement && event.target.type !== "checkbox" && event.target.value;
  if (event.key === "z" && (event.ctrlKey || event.metaKey) && !isTyping && labels.canUndo) {
    event.preventDefault();
    labels.undo();
  }
});
addEventListener("paste", (event) => openFile(/** @type {ClipboardEvent} */ (event).clipboardData?.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  openFile(event.dataTransfer?.files[0]);
});
render(html`<${App} />`, document.body);
index.watch();
