// A set of pictures, which arrives page by page, and the selection in it. Every view shows one.

import { get } from "../api.js";
import { keyOf, lookUp } from "../pictures.js";
import { Store, useEffect, useLayoutEffect, useStore } from "../ui.js";
import { address } from "./address.js";
import { index } from "./index.js";
import { labels } from "./labels.js";

const FIRST_PAGE = 60;
const PAGE = 240;
export const LARGEST_PAGE = 1000;
const MOST_SOUGHT = 5000;
const KEPT_SETS = 12;

/** @typedef {(set: PictureSet, limit: number) => Promise<Page<Hit>>} Source */

export class PictureSet extends Store {
  /** @type {Hit[]} */
  pictures = [];
  /** @type {Map<string, Hit>} */
  selected = new Map();
  /** @type {any} What the view shows besides the pictures. It is null until the first page has come. */
  about = null;
  /** @type {any} A background job's stage, while there is one to wait for. */
  progress = null;
  /** @type {unknown} */
  error = null;
  isComplete = false;
  isShown = true;
  scroll = 0;
  cursor = 0;
  /** How far down the user has looked. */
  nSeen = 0;
  #anchor = 0;
  /** @type {Promise<void> | null} */
  #loading = null;

  /** @param {Source} source */
  constructor(source) {
    super();
    this.source = source;
  }

  async #load(limit) {
    try {
      const { pictures, isLast, about } = await this.source(this, limit);
      this.pictures = this.pictures.concat(pictures);
      this.about = { ...this.about, ...about };
      this.isComplete = isLast;
      labels.learn(pictures);
    } catch (error) {
      this.error = error;
    }
    this.#loading = this.progress = null;
    this.changed();
  }

  more(limit = this.about ? PAGE : FIRST_PAGE) {
    if (!this.isComplete && !this.error) this.#loading ??= this.#load(limit);
    return this.#loading;
  }

  /** Loads on until a picture is among those listed, within reason. */
  async reach(key) {
    const isWanted = () =>
      this.isShown && !this.isComplete && !this.error && this.pictures.length < MOST_SOUGHT;
    while (isWanted() && !this.pictures.some((picture) => keyOf(picture) === key))
      await this.more(LARGEST_PAGE);
  }

  retry() {
    this.error = null;
    this.more();
    this.changed();
  }

  /** Takes a background job's report, and says whether to go on waiting. */
  report(progress) {
    this.progress = progress;
    this.changed();
    return this.isShown;
  }

  /** @param {Hit[]} pictures */
  select(pictures) {
    this.selected = new Map(pictures.map((picture) => [keyOf(picture), picture]));
    this.changed();
  }

  /** Whether it is a ranking that goes on to ever worse hits, so that "all" can only mean those seen. */
  get isEndless() {
    return Boolean(this.about?.request) && (!this.isComplete || this.pictures.length > FIRST_PAGE);
  }

  async selectAll() {
    if (this.isEndless) return this.select(this.pictures.slice(0, this.nSeen));
    while (!this.isComplete && !this.error && this.isShown) await this.more(LARGEST_PAGE);
    if (this.isComplete) this.select(this.pictures);
  }

  /** Selects a picture or lets it go; as a range, so do all since the last one that was clicked. */
  toggle(at, asRange) {
    const isOn = !this.selected.has(keyOf(this.pictures[at]));
    const from = asRange ? this.#anchor : at;
    for (const picture of this.pictures.slice(Math.min(from, at), Math.max(from, at) + 1)) {
      if (isOn) this.selected.set(keyOf(picture), picture);
      else this.selected.delete(keyOf(picture));
    }
    this.#anchor = at;
    this.changed();
  }
}

/** @type {Map<string, PictureSet>} By step of the history, so that Back returns to the very same list. */
const sets = new Map();

/**
 * Returns the set of this step of the history.
 * @param {() => Source} makeSource
 */
export function usePictureSet(makeSource) {
  const set = sets.get(address.visit) ?? new PictureSet(makeSource());
  sets.delete(address.visit);
  sets.set(address.visit, set);
  if (sets.size > KEPT_SETS) sets.delete([...sets.keys()][0]);

  useLayoutEffect(() => {
    const remember = () => {
      set.scroll = scrollY;
    };
    set.isShown = true;
    if (!set.about) set.retry();
    addEventListener("scroll", remember);
    return () => {
      set.isShown = false;
      removeEventListener("scroll", remember);
    };
  }, [set]);
  useEffect(() => {
    const recover = () => set.error && set.retry();
    index.addEventListener("back", recover);
    return () => index.removeEventListener("back", recover);
  }, [set]);
  return useStore(set);
}

/** An update may have taken away the very last. */
async function lastPresent(pictures) {
  for (let end = pictures.length; end > 0; end -= FIRST_PAGE) {
    const found = (await lookUp(pictures.slice(Math.max(end - FIRST_PAGE, 0), end))).findLast(Boolean);
    if (found) return found;
  }
  return null;
}

/**
 * Lists the pictures that pass the address's filters.
 * @returns {Source}
 */
export function listing(unlabelled) {
  const conditions = { ...address.filters, unlabelled };
  const order = address.isFiltered ? "newest" : "shuffled";
  return async (set, limit) => {
    const last = await lastPresent(set.pictures);
    const past = { past_id: last?.id, past_time: last?.time, past_content: last?.content };
    const [pictures, counts] = await Promise.all([
      get("images", { ...conditions, ...past, order, limit }),
      set.about ? null : get("counts", conditions),
    ]);
    return {
      pictures,
      isLast: pictures.length < limit,
      about: counts && { total: counts.images, labels: counts.labels },
    };
  };
}
