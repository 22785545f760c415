// The audit view: what seems wrong with the pictures and their labels.

import { follow, send } from "../api.js";
import { Card } from "../parts/card.js";
import { ActiveFilters, Filters } from "../parts/filters.js";
import { Gallery } from "../parts/gallery.js";
import { Message } from "../parts/messages.js";
import { address } from "../state/address.js";
import { labels } from "../state/labels.js";
import { attempt } from "../state/notices.js";
import { usePictureSet } from "../state/set.js";
import { html } from "../ui.js";

const PROBLEMS = {
  "wrong-label": "Wrong label",
  "missing-label": "Missing label",
  outlier: "Unlike the rest",
  blurry: "Blurry",
  dark: "Dark",
  bright: "Bright",
  blank: "Blank",
};

/** @returns {import("../state/set.js").Source} */
function findings() {
  const conditions = { ...address.filters, problem: address.parameters.get("problem") };
  return async (set, limit) => {
    const offset = set.about?.offset ?? 0;
    const answer = await follow("audit", { ...conditions, offset, limit }, "findings", (job) =>
      set.report(job),
    );
    return {
      pictures: answer.findings
        .filter(({ image }) => image)
        .map(({ image, ...finding }) => ({ ...image, finding })),
      isLast: answer.findings.length < limit,
      about: { summary: answer.summary, offset: offset + limit },
    };
  };
}

/** Returns what is left to do about a finding. */
function remedy(picture) {
  const [{ label, suggested }, own] = [picture.finding, labels.of(picture)];
  const add = suggested && !own.includes(suggested) ? [suggested] : [];
  const remove = own.includes(label) ? [label] : [];
  return { picture, add, remove, isDue: add.length + remove.length > 0 };
}

function Accept({ picture, tabindex = 0 }) {
  const { label, suggested } = picture.finding;
  if (!label && !suggested) return html`<span class="finding" />`;
  const change = remedy(picture);
  const name = suggested ? `${label ? "Change to" : "Add"} ${suggested}` : `Remove ${label}`;
  const title = label && suggested ? `Replace ${label} by ${suggested}` : name;
  return html`
    <button class="offer finding" tabindex=${tabindex} title=${title} aria-disabled=${!change.isDue}
      onClick=${() => change.isDue && labels.change([change])}>${change.isDue ? name : "Done"}</button>`;
}

const FindingCard = ({ set, at }) => html`
  <${Card} set=${set} at=${at} badge=${PROBLEMS[set.pictures[at].finding.problem]}>
    <${Accept} picture=${set.pictures[at]} tabindex=${at === set.cursor ? 0 : -1} />
  <//>`;

export function AuditView() {
  const set = usePictureSet(findings);
  const chosen = address.parameters.get("problem");
  const summary = set.about?.summary ?? {};
  const again = () => attempt(() => send("audit", undefined, "DELETE").then(() => address.reload()));
  const due = [...set.selected.values()].map(remedy).filter(({ isDue }) => isDue);
  const details = (picture) =>
    picture.finding &&
    html`<div class="row"><strong>${PROBLEMS[picture.finding.problem]}</strong><${Accept} picture=${picture} /></div>`;
  return html`
    <div class="split">
      <aside aria-label="Filters">
        <div class="chips">
          ${Object.entries(PROBLEMS)
            .filter(([problem]) => summary[problem])
            .map(
              ([problem, name]) => html`
            <a class="chip ${problem === chosen ? "on" : ""}" href=${address.with({ problem: problem === chosen ? null : problem })}>
              ${name} <small>${summary[problem].toLocaleString("en")}</small>
            </a>`,
            )}
        </div>
        <${Filters} />
      </aside>
      <${Gallery} set=${set} title="Findings, the worst first" card=${FindingCard} details=${details}
        tools=${set.about && html`<button onClick=${again}>Audit again</button>`}
        actions=${due.length > 0 && html`<button class="primary" onClick=${() => labels.change(due)}>Accept suggestions</button>`}
        empty=${html`<${Message} title="Nothing seems wrong"><p>No picture or label stands out.</p><//>`}>
        <${ActiveFilters} />
      <//>
    </div>`;
}
