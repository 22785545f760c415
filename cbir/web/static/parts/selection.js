// What can be done with the selected pictures.

import { ask } from "../api.js";
import { reference } from "../pictures.js";
import { labels } from "../state/labels.js";
import { attempt, notices } from "../state/notices.js";
import { count, html } from "../ui.js";
import { LabelField } from "./fields.js";

/** A page that is served over plain HTTP has no `navigator.clipboard`, but it has this. */
function copy(text) {
  function onCopy(event) {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }
  document.addEventListener("copy", onCopy);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", onCopy);
  return isCopied;
}

function copyPaths(pictures) {
  const paths = [...new Set(pictures.map(({ path }) => path))];
  // Pasted one to a line, such a name would stand for other files.
  if (paths.some((path) => /[\n\r]/.test(path)))
    notices.say("A name holds a line break. Download the CSV instead.");
  else
    notices.say(
      copy(paths.join("\n"))
        ? `Copied ${count(paths.length, "path")}.`
        : "The browser did not allow copying.",
    );
}

const download = (pictures, name) =>
  attempt(async () => {
    const key = await ask("downloads", { pictures: pictures.map(reference) });
    Object.assign(document.createElement("a"), {
      href: `api/downloads/${key}/${name}`,
      download: name,
    }).click();
  });

export function SelectionBar({ set, actions }) {
  const chosen = () => [...set.selected.values()];
  const changing = (how) => (label) =>
    labels.change(chosen().map((picture) => ({ picture, [how]: [label] })));
  return html`
    <div class="selection" role="group" aria-label="Selection">
      <strong>${set.selected.size.toLocaleString("en")} selected</strong>
      <${LabelField} name="Label" actions=${{ Add: changing("add"), Remove: changing("remove") }} />
      <button onClick=${() => copyPaths(chosen())}>Copy paths</button>
      <button onClick=${() => download(chosen(), "pictures.csv")}>CSV</button>
      <button onClick=${() => download(chosen(), "pictures.zip")}>Files</button>
      ${actions}
      <button onClick=${() => set.select([])}>Clear</button>
    </div>`;
}
