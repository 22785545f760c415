// One notice at a time, which clears itself.

import { explain } from "../api.js";
import { Store } from "../ui.js";

const SECONDS = 6;
const SECONDS_TO_ACT = 20;

class Notices extends Store {
  /** @type {{text: string, action?: {name: string, run: () => unknown}, progress?: number} | null} */
  shown = null;
  #timer = 0;

  say(text, details = {}) {
    this.clear();
    this.shown = { text, ...details };
    const seconds = details.action || details.isFault ? SECONDS_TO_ACT : SECONDS;
    if (details.progress == null) this.#timer = setTimeout(() => this.clear(), 1000 * seconds);
  }

  clear() {
    clearTimeout(this.#timer);
    this.shown = null;
    this.changed();
  }
}

export const notices = new Notices();

/** Runs what the user asked for, and says whether it worked. A failure becomes a notice. */
export async function attempt(task) {
  try {
    await task();
    return true;
  } catch (error) {
    const mayPass = Object(error).mayPass;
    notices.say(explain(error), {
      isFault: true,
      action: mayPass && { name: "Try again", run: () => attempt(task) },
    });
    return false;
  }
}
