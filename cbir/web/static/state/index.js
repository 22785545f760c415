// The index's summary, which is watched for changes.

import { get } from "../api.js";
import { Store, sleep } from "../ui.js";
import { address } from "./address.js";
import { notices } from "./notices.js";

const WATCH_MILLISECONDS = 4000;

class Index extends Store {
  /** @type {{images: number, revision: string, labels: Record<string, number>} | null} */
  info = null;
  isReachable = true;

  async refresh() {
    const info = await get("info").catch(() => null);
    if (info && !this.isReachable) this.dispatchEvent(new Event("back"));
    this.isReachable = Boolean(info);
    this.info = info ?? this.info;
    this.changed();
  }

  /** Results are not replaced under the user's hands; the new state is offered instead. */
  async watch() {
    for (;;) {
      const before = this.info?.revision;
      if (!document.hidden || !this.info) await this.refresh();
      if (before != null && before !== this.info?.revision) {
        notices.say("The index was updated.", { action: { name: "Refresh", run: () => address.reload() } });
      }
      await sleep(WATCH_MILLISECONDS);
    }
  }
}

export const index = new Index();
