// Fields that take a label or a file.

import { Problem, upload } from "../api.js";
import { address } from "../state/address.js";
import { index } from "../state/index.js";
import { attempt, notices } from "../state/notices.js";
import { html, useStore } from "../ui.js";

const MOST_OFFERED = 500;

export const KnownLabels = () => html`
  <datalist id="known-labels">
    ${Object.keys(useStore(index).info?.labels ?? {})
      .slice(0, MOST_OFFERED)
      .map((label) => html`<option value=${label} />`)}
  </datalist>`;

/** `actions` has a function of the label for each button's name. Enter presses the first. */
export function LabelField({ name, actions }) {
  function onSubmit(event) {
    event.preventDefault();
    const label = event.target.elements.label.value.trim();
    if (!label) return event.target.elements.label.focus();
    actions[event.submitter?.value ?? Object.keys(actions)[0]](label);
    event.target.reset();
  }
  return html`
    <form class="row" onSubmit=${onSubmit}>
      <input name="label" list="known-labels" autocomplete="off" placeholder=${name} aria-label=${name} />
      ${Object.keys(actions).map((action) => html`<button value=${action}>${action}</button>`)}
    </form>`;
}

/** Suggests labels for a file if the Tag view is showing, and otherwise searches by it. */
export const openFile = (file) =>
  file &&
  attempt(async () => {
    await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => {
        throw new Problem(
          `${file.name} is a folder, or cannot be read. Drop one picture; to add a folder, run cbir index.`,
        );
      });
    const report = (progress) => notices.say(`Sending ${file.name}`, { progress });
    report(0);
    const { upload: key, size } = await upload(file, report);
    notices.clear();
    address.go(address.to(address.view === "tag" ? "tag" : "search", { upload: key, size: size.join("x") }));
  });

export function FilePicker() {
  function onChange({ target }) {
    openFile(target.files[0]);
    target.value = "";
  }
  return html`
    <label class="drop">
      <input type="file" onChange=${onChange} />
      <strong>Use a picture of your own</strong>
      <span class="faint">Drop it, paste it, or click</span>
    </label>`;
}
