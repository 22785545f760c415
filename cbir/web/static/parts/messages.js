// What stands in a view's place while it loads, is empty or has failed; and the notice.

import { explain } from "../api.js";
import { address } from "../state/address.js";
import { notices } from "../state/notices.js";
import { html, useStore } from "../ui.js";

export const Message = ({ title, children }) => html`<div class="message"><h2>${title}</h2>${children}</div>`;

export const Failure = ({ error, retry }) => html`
  <div class="message error" role="alert">
    <h2>That did not work</h2>
    <p>${explain(error)}</p>
    <button onClick=${retry}>Try again</button>
    <a class="button" href="#/${address.view}">Start afresh</a>
  </div>`;

export const Waiting = ({ progress }) => html`
  <div class="message waiting" role="status">
    <h2>${progress?.stage ?? "Loading"}…</h2>
    ${progress && html`<progress aria-label="Progress" value=${progress.done} max=${progress.total} />`}
  </div>`;

export function Notice() {
  const { shown } = useStore(notices);
  const act = () => {
    notices.clear();
    shown?.action?.run();
  };
  return html`
    <div class="notices" role="status">
      ${
        shown &&
        html`
        <div class="notice">
          <span>${shown.text}</span>
          ${shown.progress != null && html`<progress aria-label="Progress" value=${shown.progress} />`}
          ${shown.action ? html`<button onClick=${act}>${shown.action.name}</button>` : null}
          <button aria-label="Dismiss" onClick=${() => notices.clear()}>×</button>
        </div>`
      }
    </div>`;
}
