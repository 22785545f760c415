// Changing labels, and undoing that. Only changes are sent, so what was added elsewhere stays.

import { send } from "../api.js";
import { reference } from "../pictures.js";
import { count, Store } from "../ui.js";
import { index } from "./index.js";
import { attempt, notices } from "./notices.js";

const fileOf = ({ id, content }) => `${id}-${content}`;

function summary(outcomes) {
  const listed = (field) => [...new Set(outcomes.flatMap((outcome) => outcome?.[field] ?? []))].join(", ");
  const [added, removed] = [listed("added"), listed("removed")];
  const nChanged = outcomes.filter((outcome) => outcome?.added.length || outcome?.removed.length).length;
  const nGone = outcomes.filter((outcome) => !outcome).length;
  const done = [added && `Added ${added}`, removed && `Removed ${removed}`].filter(Boolean).join(". ");
  const gone = nGone ? ` Not saved for ${count(nGone, "picture")} that changed or left the index.` : "";
  return (nChanged ? `${done} (${count(nChanged, "picture")}).` : "Nothing changed.") + gone;
}

class Labels extends Store {
  /** @type {Map<string, string[]>} What is newer than the lists that are shown. */
  #latest = new Map();
  /** @type {Map<string, Set<string>>} */
  #rejected = new Map();
  /** @type {LabelChange[][]} */
  #undoings = [];
  #queue = Promise.resolve(true);

  /** @param {Hit} picture */
  of(picture) {
    return this.#latest.get(fileOf(picture)) ?? picture.labels;
  }

  /** Says whether the user has taken a label off a picture, which should then not be offered again. */
  wasRejected(picture, label) {
    return Boolean(this.#rejected.get(fileOf(picture))?.has(label));
  }

  /** Takes in pictures that have just come from the server. */
  learn(pictures) {
    for (const picture of pictures) this.#latest.set(fileOf(picture), picture.labels);
    this.changed();
  }

  get canUndo() {
    return this.#undoings.length > 0;
  }

  /** @param {LabelChange[]} changes */
  async #save(changes) {
    const body = changes.map(({ picture, add, remove }) => ({ ...reference(picture), add, remove }));
    const outcomes = await send("labels", { changes: body });
    for (const [at, { picture }] of changes.entries()) {
      if (outcomes[at]) this.#latest.set(fileOf(picture), outcomes[at].labels);
    }
    index.refresh();
    return outcomes;
  }

  /** Changes are saved in the order in which they were made. */
  #inTurn(task) {
    this.#queue = this.#queue.then(() => attempt(() => task().finally(() => this.changed())));
    return this.#queue;
  }

  /** @param {LabelChange[]} changes */
  change(changes) {
    return this.#inTurn(async () => {
      const outcomes = await this.#save(changes);
      const undoing = changes
        .map(({ picture }, at) => ({
          picture,
          add: outcomes[at]?.removed ?? [],
          remove: outcomes[at]?.added ?? [],
        }))
        .filter(({ add, remove }) => add.length || remove.length);
      for (const { picture, add } of undoing) {
        this.#rejected.set(
          fileOf(picture),
          new Set([...(this.#rejected.get(fileOf(picture)) ?? []), ...add]),
        );
      }
      if (undoing.length) this.#undoings.push(undoing);
      notices.say(summary(outcomes), { action: undoing.length && { name: "Undo", run: () => this.undo() } });
    });
  }

  undo() {
    return this.#inTurn(async () => {
      const undoing = this.#undoings.at(-1);
      if (!undoing) return;
      const outcomes = await this.#save(undoing);
      this.#undoings.pop();
      if (outcomes.some(Boolean)) return notices.say(`Undone. ${summary(outcomes)}`);
      this.#undoings.unshift(undoing); // It can be undone if the pictures come back.
      notices.say("Not undone: those pictures have left the index. A moved spare's keeper has its labels.", {
        isFault: true,
      });
    });
  }
}

export const labels = new Labels();
