// The search view: hits for a picture or for words, or else all that pass the filters.

import { ask, Problem } from "../api.js";
import { Card } from "../parts/card.js";
import { FilePicker } from "../parts/fields.js";
import { ActiveFilters, Filters } from "../parts/filters.js";
import { Gallery } from "../parts/gallery.js";
import { Message } from "../parts/messages.js";
import { Photo } from "../parts/photo.js";
import { parseBox, RegionPicker } from "../parts/region.js";
import { keyOf, lookUp, named, nameOf, reference, subjectOf } from "../pictures.js";
import { address } from "../state/address.js";
import { labels } from "../state/labels.js";
import { marks } from "../state/marks.js";
import { LARGEST_PAGE, listing, usePictureSet } from "../state/set.js";
import { count, html, useStore } from "../ui.js";

const FEATURE_NAMES = {
  hsv: "colour",
  sift: "same object",
  vlad: "same kind",
  neural: "meaning",
  text: "description",
};
const SIGNS = [
  ["like", "+", "More like this"],
  ["unlike", "−", "Less like this"],
];

async function prepare(parameters, filters) {
  const marked = (sign) => lookUp(parameters.getAll(sign).map(named));
  const [subject, like, unlike] = await Promise.all([
    subjectOf(parameters),
    marked("like"),
    marked("unlike"),
  ]);
  const [liked, disliked] = [like, unlike].map((some) => some.filter((picture) => picture !== null));
  const box = parseBox(parameters.get("box"));
  if (parameters.has("box") && !box) throw new Problem("The box in this address is not four numbers.");
  const request = {
    ...(subject && reference(subject)),
    ...filters,
    box,
    text: parameters.get("text"),
    like: liked.map(reference),
    unlike: disliked.map(reference),
    suggest: parameters.has("suggest"),
    verified: parameters.has("verified"),
  };
  return { subject, liked, request, nGone: like.length + unlike.length - liked.length - disliked.length };
}

/** @returns {import("../state/set.js").Source} */
function ranking() {
  const { parameters, filters } = address;
  return async (set, limit) => {
    const about = set.about ?? (await prepare(parameters, filters));
    const k = Math.min(set.pictures.length + limit, LARGEST_PAGE);
    const hits = await ask("search", { ...about.request, k });
    const shown = new Set(set.pictures.map(keyOf));
    // The liked are no hits, but they are part of what the user has found.
    const pictures = [...about.liked, ...hits].filter((picture) => !shown.has(keyOf(picture)));
    return { pictures, isLast: hits.length < k || k === LARGEST_PAGE, about };
  };
}

function labelCounts(pictures) {
  const counts = new Map();
  for (const label of pictures.flatMap((picture) => labels.of(picture)))
    counts.set(label, (counts.get(label) ?? 0) + 1);
  return Object.fromEntries(counts);
}

function evidence({ shares, match }, request) {
  if (match) return `${match.inliers} points line up`;
  if (!Object.keys(shares).length) return "You liked this";
  return "sift" in shares && (request.id != null || request.upload)
    ? "Looks alike, but too few points line up to outline"
    : "";
}

function HitCard({ set, at }) {
  const hit = set.pictures[at];
  const [key, parts] = [keyOf(hit), Object.entries(hit.shares)];
  const shares = parts
    .map(([name, share]) => `${FEATURE_NAMES[name] ?? name} ${Math.round(100 * share)}%`)
    .join(", ");
  const tools =
    !set.about.request.suggest &&
    SIGNS.map(
      ([sign, symbol, name]) => html`
    <button class=${sign} tabindex="-1" title=${name} aria-label=${name} aria-pressed=${marks.all[key] === sign}
      onClick=${() => marks.toggle(key, sign)}>${symbol}</button>`,
    );
  const why = evidence(hit, set.about.request);
  return html`
    <${Card} set=${set} at=${at} tools=${tools} badge=${parts.length > 0 && hit.score.toFixed(2)}>
      <span class="faint why" title=${why}>${why.split(",")[0]}</span>
      ${
        parts.length > 0 &&
        html`
        <span class="shares" role="img" title=${shares} aria-label=${shares}>
          ${parts.map(([, share], number) => html`<i class="feature${number % 6}" style=${{ flexGrow: share }} />`)}
        </span>`
      }
    <//>`;
}

function Legend({ set }) {
  const features = Object.keys(set.pictures.at(-1)?.shares ?? {});
  const canOutline = features.includes("sift") && set.about.subject;
  return html`
    <p class="legend">
      ${features.map((name, number) => html`<span><i class="feature${number % 6}" />${FEATURE_NAMES[name] ?? name}</span>`)}
      ${canOutline && html`<span class="hint">An outline needs eight points that line up. A small or plain subject has fewer.</span>`}
      ${set.about.nGone > 0 && html`<span>${count(set.about.nGone, "marked picture")} left the index.</span>`}
    </p>`;
}

function MarkList() {
  const all = Object.entries(marks.all);
  return (
    all.length > 0 &&
    html`
    <div class="marked" role="group" aria-label="Marks">
      ${all.map(
        ([key, sign]) => html`
        <button key=${key} class="photo ${sign}" title="Take this mark off" aria-label="Take off a mark of ${sign}"
          onClick=${() => marks.toggle(key, sign)}><${Photo} picture=${named(key)} /></button>`,
      )}
      <button onClick=${() => {
        marks.all = {};
      }}>No marks</button>
    </div>`
  );
}

function TextBox() {
  function onSubmit(event) {
    event.preventDefault();
    address.go(address.with({ text: event.target.elements.text.value.trim(), suggest: null }));
  }
  return html`
    <form class="row" role="search" onSubmit=${onSubmit}>
      <input name="text" type="search" placeholder="Describe a picture" aria-label="Search by words"
        defaultValue=${address.parameters.get("text") ?? ""} />
    </form>`;
}

const Subject = ({ picture, box }) => html`
  <div class="subject">
    <${RegionPicker} picture=${picture} box=${box} onChange=${(text) => address.go(address.with({ box: text }))} />
    <p class="caption">
      ${
        picture.upload
          ? html`<span class="name">${nameOf(picture)}</span>`
          : html`<a class="name" href=${address.with({ open: keyOf(picture) })} onClick=${(event) => {
              event.preventDefault();
              address.open(keyOf(picture));
            }}>${nameOf(picture)}</a>`
      }
      <a href=${address.to("search")}>Drop this query</a>
    </p>
  </div>`;

const Switch = ({ name, on, off }) =>
  html`<a class="button" href=${address.with({ [name]: address.parameters.has(name) ? null : 1 })}>${address.parameters.has(name) ? on : off}</a>`;

export function SearchView() {
  const { parameters } = address;
  const isRanked = ["image", "upload", "text", "like", "suggest"].some((name) => parameters.has(name));
  const isSuggesting = parameters.has("suggest");
  const set = usePictureSet(isRanked ? ranking : () => listing(false));
  const { subject, request } = set.about ?? {};
  useStore(marks);
  useStore(labels);

  const canMark = isRanked && !isSuggesting;
  const refine = () => marks.arePending && marks.refine();
  const marking = (sign) => (picture) => marks.toggle(keyOf(picture), sign);
  const tools = html`
    ${parameters.has("label") && !canMark && html`<${Switch} name="suggest" on="Show the labelled" off="Find more to label" />`}
    ${subject && html`<${Switch} name="verified" on="All hits" off="Only outlined" />`}
    ${canMark && html`<button class="primary" aria-disabled=${!marks.arePending} onClick=${refine}>Refine</button>`}`;
  const title = isSuggesting
    ? "Probably deserve this label"
    : isRanked
      ? "Most similar first"
      : address.isFiltered
        ? "Newest first"
        : "All pictures";
  return html`
    <div class="split">
      <aside aria-label="Query">
        <${TextBox} />
        ${subject && html`<${Subject} picture=${subject} box=${request.box} />`}
        ${canMark && html`<${MarkList} />`}
        <${Filters} counts=${isRanked ? labelCounts(set.pictures) : (set.about?.labels ?? {})}><${FilePicker} /><//>
      </aside>
      <${Gallery} set=${set} title=${title} tools=${tools} card=${isRanked ? HitCard : Card}
        keys=${canMark && { "+": marking("like"), "=": marking("like"), "-": marking("unlike"), r: refine }}
        empty=${html`<${Message} title="No pictures match"><p>Try fewer filters.</p><//>`}>
        <${ActiveFilters} />
        ${isRanked && set.about && html`<${Legend} set=${set} />`}
      <//>
    </div>`;
}
