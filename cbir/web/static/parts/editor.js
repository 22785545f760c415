// A picture's labels, and suggestions for more. A suggestion becomes a label only when it is chosen.

import { ask, explain } from "../api.js";
import { keyOf, nameOf, reference } from "../pictures.js";
import { index } from "../state/index.js";
import { labels } from "../state/labels.js";
import { html, once, useAnswer, useEffect, useState, useStore } from "../ui.js";
import { similarTo } from "./card.js";
import { LabelField } from "./fields.js";
import { Photo } from "./photo.js";

const LEAST_PROBABILITY = 0.02;
const VOTERS = 4;
// A second click that comes so soon after another picture has appeared was meant for the last one.
const LOOK_MILLISECONDS = 800;

export function useSuggestions(picture, key) {
  const hasExamples = Object.keys(useStore(index).info?.labels ?? {}).length > 0;
  const suggest = async () => (hasExamples ? ask("tag", reference(picture)) : []);
  const { value, error } = useAnswer(suggest, `${key} ${hasExamples}`);
  return {
    error,
    suggestions: value?.filter(({ likely, probability }) => likely || probability >= LEAST_PROBABILITY),
  };
}

export function Suggestions({ suggestions, error, onChoose }) {
  if (error) return html`<p class="faint">${explain(error)}</p>`;
  if (!suggestions) return html`<p class="faint">Looking for similar pictures…</p>`;
  if (!suggestions.length)
    return html`<p class="faint">None. They come from similar pictures that have labels.</p>`;
  return html`
    <ul class="suggestions">
      ${suggestions.map(
        ({ label, probability, neighbours }) => html`
        <li key=${label}>
          <button class="offer" disabled=${!onChoose} onClick=${once(() => onChoose(label))}>
            ${onChoose && "+ "}${label} <small>${Math.min(Math.round(100 * probability), 99)}%</small>
          </button>
          <span class="voters">
            ${neighbours.slice(0, VOTERS).map(
              (voter) => html`
              <a href=${similarTo(voter)} tabindex="-1" title="${nameOf(voter)} has this label"><${Photo} picture=${voter} /></a>`,
            )}
          </span>
        </li>`,
      )}
    </ul>`;
}

export function Editor({ picture, onNext }) {
  const key = keyOf(picture);
  const own = useStore(labels).of(picture);
  const { suggestions, error } = useSuggestions(picture, key);
  const offered = suggestions?.filter(
    ({ label }) => !own.includes(label) && !labels.wasRejected(picture, label),
  );
  const likely = offered?.filter((one) => one.likely).map(({ label }) => label) ?? [];
  const add = (...names) => labels.change([{ picture, add: names }]);

  const [seen, setSeen] = useState("");
  useEffect(() => {
    const timer = suggestions && setTimeout(() => setSeen(key), LOOK_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [key, Boolean(suggestions)]);
  async function accept() {
    if (seen !== key) return;
    setSeen("");
    if (await add(...likely)) onNext();
    else setSeen(key);
  }

  return html`
    <h3>Labels</h3>
    <div class="chips saved">
      ${own.map(
        (label) => html`
        <button key=${label} class="chip on" aria-label="Remove ${label}"
          onClick=${once(() => labels.change([{ picture, remove: [label] }]))}>${label} ×</button>`,
      )}
      ${!own.length && html`<span class="faint">None yet</span>`}
    </div>
    <${LabelField} key=${key} name="Add a label" actions=${{ Add: add }} />
    <div class="row">
      <button onClick=${onNext}>${own.length ? "Next" : "Skip"}</button>
      <button class="primary" aria-disabled=${seen !== key || !likely.length} onClick=${() => likely.length && accept()}>
        Accept ${likely.join(", ") || "suggestions"} and go on
      </button>
    </div>
    <h3>Suggestions</h3>
    <${Suggestions} suggestions=${offered} error=${error} onChoose=${add} />`;
}
