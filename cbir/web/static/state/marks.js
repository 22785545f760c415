// Marks of more and less like this. They belong to a query, so they outlast its filters and Back.

import { Store } from "../ui.js";
import { address } from "./address.js";

const SIGNS = ["like", "unlike"];
const query = () => `marks ${JSON.stringify(address.pick(["image", "upload", "text"]))}`;
const applied = () =>
  Object.fromEntries(SIGNS.flatMap((sign) => address.parameters.getAll(sign).map((key) => [key, sign])));

class Marks extends Store {
  /** @returns {Record<string, string>} The sign of each marked picture, by its key. */
  get all() {
    return JSON.parse(sessionStorage.getItem(query()) ?? "null") ?? applied();
  }

  set all(marks) {
    sessionStorage.setItem(query(), JSON.stringify(marks));
    this.changed();
  }

  toggle(key, sign) {
    const { [key]: before, ...others } = this.all;
    this.all = before === sign ? others : { ...others, [key]: sign };
  }

  /** Whether the results that are shown take no account of some marks. */
  get arePending() {
    const [marks, inForce] = [this.all, applied()];
    return Object.keys({ ...marks, ...inForce }).some((key) => marks[key] !== inForce[key]);
  }

  refine() {
    const marks = this.all;
    const keys = (sign) => Object.keys(marks).filter((key) => marks[key] === sign);
    address.go(address.with({ like: keys("like"), unlike: keys("unlike") }));
  }
}

export const marks = new Marks();
