// The tag view. A suggestion becomes a label only when the user saves it.

import { PAGE, addressOf, chosenPicture, get, keyOf, link, reference, send } from "./api.js";
import { card, grid, image, nameOf } from "./cards.js";
import { el, endless, failure, message, notify } from "./dom.js";
import { filePicker, labelField } from "./inputs.js";

const LEAST_PROBABILITY = 0.02;

function choice({ label, probability, neighbours = [] }, checked, canSave) {
  const percent = probability == null ? "yours" : `${Math.min(Math.round(100 * probability), 99)}%`;
  return el("li", { class: "suggestion" },
    el("label", {},
      el("input", { type: "checkbox", value: label, checked, disabled: !canSave }),
      el("strong", {}, label), el("span", { class: "faint" }, percent),
      probability != null && el("meter", { value: probability, "aria-label": `Probability of ${label}` })),
    el("div", { class: "voters" }, neighbours.map((hit) =>
      el("a", { href: link("tag", { image: keyOf(hit) }), title: `${nameOf(hit)} voted: ${hit.labels.join(", ")}` }, image(hit)))));
}

async function editor(picture, info) {
  const canSave = !picture.upload;
  const own = picture.labels ?? [];
  const all = Object.keys(info.labels).length ? await send("tag", reference(picture)) : [];
  const suggestions = all.filter(({ label, likely, probability }) => likely || own.includes(label) || probability >= LEAST_PROBABILITY);
  const list = el("ul", { class: "suggestions" },
    own.filter((label) => !suggestions.some((other) => other.label === label)).map((label) => choice({ label }, true, canSave)),
    suggestions.map((one) => choice(one, own.length ? own.includes(one.label) : one.likely, canSave)));

  function add(label) {
    const existing = [...list.querySelectorAll("input")].find(({ value }) => value === label);
    if (existing) existing.checked = true;
    else list.append(choice({ label }, true, true));
  }
  const field = labelField(info, "Add a label", add);

  async function save(thenNext) {
    field.form.requestSubmit();
    const labels = [...list.querySelectorAll(":checked")].map(({ value }) => value);
    try {
      const saved = await send(`images/${picture.id}/labels`, { labels }, "PUT");
      const next = thenNext && (await get("images", { unlabelled: true, limit: 2 })).find(({ id }) => id !== picture.id);
      if (thenNext) location.hash = link("tag", next ? addressOf(next) : {});
      else notify(saved.labels.length ? `Saved: ${saved.labels.join(", ")}` : "Saved with no labels.");
    } catch (error) {
      notify(error.message);
    }
  }

  return [
    el("div", { class: "toolbar" }, el("h1", {}, all.length ? "Suggested labels, and the pictures that voted" : "Add your first labels")),
    list,
    canSave
      ? el("div", { class: "row actions" }, field.form,
        el("button", { onclick: () => save(false) }, "Save"),
        el("button", { class: "primary", onclick: () => save(true) }, "Save and next"))
      : el("p", { class: "faint" }, "This picture is not in the index, so its labels cannot be saved."),
  ];
}

async function waiting() {
  const page = async (offset) => (await get("images", { offset, limit: PAGE, unlabelled: true })).map((hit) => card(hit, { view: "tag" }));
  const first = await page(0);
  if (!first.length) return message("Every picture has labels", "Drop a new picture to see what it would be tagged with.");
  return [el("div", { class: "toolbar" }, el("h1", {}, "Pictures without labels")), endless(grid(first), PAGE, page)];
}

export async function tagView(parameters, info) {
  const picture = await chosenPicture(parameters);
  const side = el("aside", {},
    picture && el("section", {},
      el("div", { class: "photo large" }, image(picture, "large")),
      el("p", { class: "caption" }, el("span", { class: "name", title: picture.path }, nameOf(picture)),
        el("a", { href: link("search", addressOf(picture)) }, "Find similar pictures"))),
    filePicker(Boolean(picture)));
  return el("div", { class: "split" }, side, el("div", {}, await (picture ? editor(picture, info) : waiting()).catch(failure)));
}
