// The address. All that decides what is shown is in it, so Back undoes a step.

import { encode } from "../api.js";
import { Store } from "../ui.js";

const PLACE_FILTERS = ["folder", "after", "before"];
const FILTERS = [...PLACE_FILTERS, "label", "without"];

class Address extends Store {
  view = "";
  parameters = new URLSearchParams();
  /** Names this step of the history. Opening a picture large keeps it, and so keeps the list behind. */
  visit = "";

  constructor() {
    super();
    history.scrollRestoration = "manual";
    addEventListener("hashchange", () => this.read());
    addEventListener("popstate", () => this.read());
    this.read();
  }

  read() {
    const [, view = "search", query = ""] = location.hash.match(/^#\/(\w+)\??(.*)/s) ?? [];
    if (!history.state) history.replaceState({ visit: `${Math.random()}` }, "");
    Object.assign(this, { view, parameters: new URLSearchParams(query), visit: history.state.visit });
    this.changed();
  }

  pick(names) {
    return Object.fromEntries(names.map((name) => [name, this.parameters.getAll(name)]));
  }

  /** Links to this view, with some parameters changed. */
  with(changes) {
    return `#/${this.view}${encode({ ...this.pick([...this.parameters.keys()]), open: null, ...changes })}`;
  }

  /** Links to something else, under the same filters. Those on labels belong to a search. */
  to(view, parameters = {}) {
    const kept = this.pick(view === "search" && this.view === "search" ? FILTERS : PLACE_FILTERS);
    return `#/${view}${encode({ ...kept, ...parameters })}`;
  }

  /** The filters, as the API takes them. */
  get filters() {
    const { label, without, folder, after, before } = this.pick(FILTERS);
    return { label, without_label: without, folders: folder, after: after[0], before: before[0] };
  }

  get isFiltered() {
    return FILTERS.some((name) => this.parameters.has(name));
  }

  go(link) {
    location.hash = link;
  }

  /** Loads this step afresh, perhaps under another address. */
  reload(link = location.hash) {
    history.replaceState(null, "", link);
    this.read();
  }

  /** Shows a picture large. Going from one to the next is no step of its own. */
  open(key) {
    const link = this.with({ open: key });
    if (this.parameters.has("open")) history.replaceState(history.state, "", link);
    else history.pushState({ visit: this.visit, hasListBehind: true }, "", link);
    this.read();
  }

  close() {
    if (!this.parameters.has("open")) return;
    const { hasListBehind } = history.state;
    history.replaceState({ visit: this.visit }, "", this.with({}));
    this.read();
    if (hasListBehind) history.back();
  }
}

export const address = new Address();
