// The tag view: the pictures that have no labels yet, or suggestions for an upload.

import { Suggestions, useSuggestions } from "../parts/editor.js";
import { FilePicker } from "../parts/fields.js";
import { ActiveFilters, Filters } from "../parts/filters.js";
import { Gallery } from "../parts/gallery.js";
import { Message } from "../parts/messages.js";
import { Photo } from "../parts/photo.js";
import { keyOf } from "../pictures.js";
import { address } from "../state/address.js";
import { listing, usePictureSet } from "../state/set.js";
import { html } from "../ui.js";

function UploadView({ upload }) {
  return html`
    <div class="split">
      <aside aria-label="Your picture">
        <div class="photo query"><${Photo} picture=${{ upload }} /></div>
        <a href=${address.to("search", address.pick(["upload", "size"]))}>Find similar</a>
        <${FilePicker} />
      </aside>
      <section class="upload">
        <div class="toolbar"><h1>Suggested labels, and the pictures that have them</h1></div>
        <${Suggestions} ...${useSuggestions({ upload }, upload)} />
        <p class="faint">This picture is not in the index, so its labels cannot be saved.</p>
      </section>
    </div>`;
}

function Unlabelled() {
  const set = usePictureSet(() => listing(true));
  const start = () => address.open(keyOf(set.pictures[set.cursor]));
  return html`
    <div class="split">
      <aside aria-label="Filters"><${Filters}><${FilePicker} /><//></aside>
      <${Gallery} set=${set} title="Without labels"
        tools=${set.pictures.length > 0 && html`<button class="primary" onClick=${start}>Label one by one</button>`}
        empty=${html`<${Message} title="Every picture has labels"><p>Drop a new one to see what it would get.</p><//>`}>
        <${ActiveFilters} />
      <//>
    </div>`;
}

export function TagView() {
  const upload = address.parameters.get("upload");
  return upload ? html`<${UploadView} upload=${upload} />` : html`<${Unlabelled} />`;
}
