// The filters beside a set. On a phone they are folded away, so that the pictures come first.

import { get } from "../api.js";
import { address } from "../state/address.js";
import { index } from "../state/index.js";
import { html, useAnswer, useState, useStore } from "../ui.js";
import { LabelField } from "./fields.js";

const OFFERED_LABELS = 12;
const NAMES = { label: "", without: "not ", folder: "in ", after: "from ", before: "until " };

const adding = (name, value) =>
  address.with({ [name]: [...new Set([...address.parameters.getAll(name), value])] });

export function ActiveFilters() {
  const chip = (name, value) => {
    const href = address.with({
      [name]: address.parameters.getAll(name).filter((other) => other !== value),
      suggest: null,
    });
    return html`<a class="chip on" href=${href} title="Remove this filter">${NAMES[name]}${value} ×</a>`;
  };
  const chips = Object.keys(NAMES).flatMap((name) =>
    address.parameters.getAll(name).map((value) => chip(name, value)),
  );
  return chips.length > 0 && html`<div class="chips active">${chips}</div>`;
}

function PlaceFilters() {
  const [isWanted, setWanted] = useState(false);
  const { value: folders } = useAnswer(async () => (isWanted ? get("folders") : {}), isWanted);
  const field = (name) => ({ name, defaultValue: address.parameters.get(name) ?? "", autocomplete: "off" });
  function onSubmit(event) {
    event.preventDefault();
    address.go(address.with(Object.fromEntries(new FormData(event.target))));
  }
  return html`
    <form class="place" onSubmit=${onSubmit}>
      <label class="wide">Folder <input ...${field("folder")} list="folders" onFocus=${() => setWanted(true)} /></label>
      <datalist id="folders">
        ${Object.entries(folders ?? {}).map(([folder, number]) => html`<option value=${folder} label="${folder} (${number})" />`)}
      </datalist>
      <label>From <input ...${field("after")} placeholder="2024-07" /></label>
      <label>Until <input ...${field("before")} placeholder="2024-08-31" /></label>
      <button class="wide">Filter</button>
    </form>`;
}

function LabelFilters({ counts }) {
  const used = address.parameters.getAll("label");
  const offered = Object.entries(counts)
    .filter(([label]) => !used.includes(label))
    .sort((a, b) => b[1] - a[1]);
  const filtering = (name) => (label) => address.go(adding(name, label));
  return html`
    <${LabelField} name="Filter by label" actions=${{ With: filtering("label"), Not: filtering("without") }} />
    <div class="chips counts">
      ${offered.slice(0, OFFERED_LABELS).map(
        ([label, number]) => html`
        <a class="chip" href=${adding("label", label)}>${label} <small>${number.toLocaleString("en")}</small></a>`,
      )}
    </div>`;
}

/** `counts` are those of the labels among the present results, if the view filters by label. */
export function Filters({ counts = undefined, children }) {
  const [isOpen] = useState(() => matchMedia("(min-width: 46.01rem)").matches);
  const hasLabels = Object.keys(useStore(index).info?.labels ?? {}).length > 0;
  return html`
    <details class="filters" open=${isOpen}>
      <summary>${children ? "Filters and more" : "Filters"}</summary>
      ${children}
      ${counts && hasLabels && html`<${LabelFilters} counts=${counts} />`}
      <${PlaceFilters} />
    </details>`;
}
