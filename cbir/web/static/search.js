// The search view. Everything that decides the results is in the address, so Back undoes a step.

import { PAGE, chosenPicture, get, keyOf, link, pictureOf, reference, send } from "./api.js";
import { card, chip, grid, nameOf } from "./cards.js";
import { count, el, endless, failure, message } from "./dom.js";
import { filePicker, labelField } from "./inputs.js";
import { regionPicker } from "./region.js";

const MOST_HITS = 960;
const OFFERED_LABELS = 12;
const FEATURE_NAMES = { hsv: "colour", sift: "same object", vlad: "same kind", neural: "meaning", text: "description" };

function changed(parameters, changes) {
  const current = Object.fromEntries([...parameters.keys()].map((name) => [name, parameters.getAll(name)]));
  return link("search", { ...current, ...changes });
}

function labelFilters(parameters, info) {
  const add = (name, label) => changed(parameters, { [name]: [...parameters.getAll(name), label] });
  const active = ["label", "without"].flatMap((name) =>
    parameters.getAll(name).map((label) => {
      const href = changed(parameters, { [name]: parameters.getAll(name).filter((other) => other !== label), suggest: null });
      return chip(name === "label" ? label : `not ${label}`, { href, class: "chip on", title: "Remove this filter" }, " ×");
    }));
  const used = [...parameters.getAll("label"), ...parameters.getAll("without")];
  const offered = Object.entries(info.labels).filter(([label]) => !used.includes(label)).slice(0, OFFERED_LABELS);
  const field = labelField(info, "Filter by label", (label) => (location.hash = add("label", label)));
  const exclude = () => field.input.value && (location.hash = add("without", field.input.value));
  return Object.keys(info.labels).length > 0 && el("section", {},
    el("h2", {}, "Labels"),
    el("div", { class: "row" }, field.form, el("button", { onclick: exclude, title: "Leave out pictures with this label" }, "Not")),
    el("div", { class: "chips" }, active,
      offered.map(([label, number]) => chip(label, { href: add("label", label) }, el("small", {}, number)))));
}

// Marks made on this page of results, until Refine moves them into the address.
function feedback(parameters) {
  const marks = new Map();
  const all = (name) => [...parameters.getAll(name), ...[...marks.keys()].filter((key) => marks.get(key) === name)];
  const refine = el("button", {
    class: "primary", disabled: true,
    onclick: () => (location.hash = changed(parameters, { like: all("like"), unlike: all("unlike") })),
  }, "Refine");

  function buttons(hit) {
    const key = keyOf(hit);
    const both = [["like", "+", "More like this"], ["unlike", "−", "Less like this"]].map(([name, sign, title]) =>
      el("button", {
        class: name, title, "aria-label": title, "aria-pressed": "false",
        onclick() {
          if (marks.get(key) === name) marks.delete(key);
          else marks.set(key, name);
          both.forEach((button) => button.setAttribute("aria-pressed", button.className === marks.get(key)));
          refine.disabled = !marks.size;
          refine.textContent = marks.size ? `Refine with ${count(marks.size, "mark")}` : "Refine";
        },
      }, sign));
    return el("div", { class: "marks" }, both);
  }

  const [liked, disliked] = [all("like").length, all("unlike").length];
  const earlier = liked + disliked > 0 &&
    chip(`${liked} liked, ${disliked} disliked`, { class: "chip on", href: changed(parameters, { like: null, unlike: null }), title: "Forget the marks" }, " ×");
  return { buttons, controls: [earlier, refine] };
}

function shareBar({ shares, match }) {
  const parts = Object.entries(shares);
  const title = parts.map(([name, share]) => `${name} ${Math.round(100 * share)}%`).join(", ")
    + (match ? `; ${match.inliers} keypoints agree` : "");
  return el("div", { class: "shares", title, role: "img", "aria-label": title },
    parts.map(([, share], at) => el("span", { class: `feature${at % 6}`, style: { flexGrow: share } })));
}

async function results(parameters, picture, box) {
  const request = {
    ...(picture && reference(picture)), box,
    text: parameters.get("text"),
    label: parameters.getAll("label"),
    without_label: parameters.getAll("without"),
    like: parameters.getAll("like").map(pictureOf),
    unlike: parameters.getAll("unlike").map(pictureOf),
    suggest: parameters.has("suggest"),
  };
  const hits = await send("search", { ...request, k: PAGE });
  const { buttons, controls } = feedback(parameters);
  const cards = (some) => some.map((hit) => card(hit, {
    view: request.suggest ? "tag" : "search",
    badge: hit.score.toFixed(2),
    details: !request.suggest && [shareBar(hit), buttons(hit)],
  }));
  const legend = Object.keys(hits[0]?.shares ?? {}).map((name, at) =>
    el("span", { title: name }, el("i", { class: `feature${at % 6}` }), FEATURE_NAMES[name] ?? name));
  const byLabelOnly = !picture && !request.text && !request.like.length && request.label.length > 0;
  const toggle = byLabelOnly && el("a", { class: "button", href: changed(parameters, { suggest: request.suggest ? null : 1 }) },
    request.suggest ? "Show labelled pictures" : "Find more to label");
  const title = request.suggest ? "Probably deserve this label" : byLabelOnly ? "Most typical first" : "Most similar first";

  const shown = new Set(hits.map(keyOf));
  async function more(offset) {
    if (offset >= MOST_HITS) return [];
    const fresh = (await send("search", { ...request, k: offset + PAGE })).filter((hit) => !shown.has(keyOf(hit))).slice(0, PAGE);
    fresh.forEach((hit) => shown.add(keyOf(hit)));
    return cards(fresh);
  }
  const list = grid(cards(hits));
  list.addEventListener("keydown", ({ key, target }) =>
    target.closest("li").querySelector({ "+": ".like", "=": ".like", "-": ".unlike" }[key] ?? "none")?.click());
  return [
    el("div", { class: "toolbar" }, el("h1", {}, title), el("div", { class: "legend" }, legend), toggle, !request.suggest && controls),
    hits.length ? endless(list, PAGE, more) : message("No pictures match", "Try fewer filters."),
  ];
}

async function everything() {
  const page = async (offset) => (await get("images", { offset, limit: PAGE })).map((hit) => card(hit));
  return [el("div", { class: "toolbar" }, el("h1", {}, "Pick a picture to search by")), endless(grid(await page(0)), PAGE, page)];
}

function textBox(parameters) {
  const input = el("input", { type: "search", placeholder: "Describe a picture", "aria-label": "Search by text", value: parameters.get("text") });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = changed(parameters, { text: input.value.trim(), suggest: null });
  };
  return el("form", { class: "row", onsubmit }, input);
}

export async function searchView(parameters, info) {
  const picture = await chosenPicture(parameters);
  const box = parameters.get("box")?.split(",").map(Number);
  const side = el("aside", {},
    ("text" in info.features || "neural" in info.features) && textBox(parameters),
    picture && el("section", {},
      regionPicker(picture, box, (text) => (location.hash = changed(parameters, { box: text }))),
      el("p", { class: "caption" }, el("span", { class: "name", title: picture.path }, nameOf(picture)),
        el("span", { class: "faint" }, [picture.size.join(" × "), ...(picture.labels ?? [])].join(" · ")))),
    filePicker(Boolean(picture)),
    labelFilters(parameters, info));
  const content = await (parameters.size ? results(parameters, picture, box) : everything()).catch(failure);
  return el("div", { class: "split" }, side, el("div", {}, content));
}
