// Preact with htm's templates. A value in a template is always text, and is never parsed as HTML.

import { useEffect, useLayoutEffect, useReducer, useState } from "./vendor/hooks.js";
import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export { useEffect, useErrorBoundary, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";
export { render } from "./vendor/preact.js";

export const html = htm.bind(h);

/** State that outlives the components which show it. */
export class Store extends EventTarget {
  version = 0;

  changed() {
    this.version += 1;
    this.dispatchEvent(new Event("change"));
  }
}

/**
 * Draws a component again whenever a store changes.
 * @template {Store} Kind
 * @param {Kind} store
 */
export function useStore(store) {
  const [, redraw] = useReducer((count) => count + 1, 0);
  const drawn = store.version;
  useLayoutEffect(() => {
    if (store.version !== drawn) redraw(null);
    store.addEventListener("change", redraw);
    return () => store.removeEventListener("change", redraw);
  }, [store]);
  return store;
}

/**
 * Awaits something whenever `key` changes. What was asked under another key is never returned.
 * @param {() => Promise<any>} ask
 * @returns {{value?: any, error?: Error, retry: () => void}}
 */
export function useAnswer(ask, key) {
  const [attempt, retry] = useReducer((count) => count + 1, 0);
  const [answer, setAnswer] = useState({ key: {} });
  useEffect(() => {
    let isWanted = true;
    const settle = (outcome) => isWanted && setAnswer({ key, ...outcome });
    ask().then(
      (value) => settle({ value }),
      (error) => settle({ error }),
    );
    return () => {
      isWanted = false;
    };
  }, [key, attempt]);
  return { ...(answer.key === key && answer), retry: () => retry(null) };
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Says whether a key is meant for the browser, or for a field, and not for the page. */
export const isNoShortcut = (event) =>
  event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox])");

/** Ignores the second half of a double click, which may land on something that the first has put there. */
export const once = (action) => (event) => event.detail < 2 && action();
