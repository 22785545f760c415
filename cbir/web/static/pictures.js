// Naming pictures. Every name holds the content, so it never comes to mean another picture.

import { ask, encode, Problem } from "./api.js";

/** @param {Named} picture */
export const keyOf = ({ id, content, time }) => `${id}-${content}${time == null ? "" : `@${time}`}`;

/** @returns {Named} */
export function named(key) {
  const parts = key.match(/^(\d+)-([0-9a-f]{32})(?:@(\d+(?:\.\d+)?(?:e-\d+)?))?$/);
  if (!parts) throw new Problem("This address does not name a picture.");
  return { id: Number(parts[1]), content: parts[2], time: parts[3] ? Number(parts[3]) : null };
}

/** @param {Named | Upload} picture */
export const reference = (picture) =>
  "upload" in picture
    ? { upload: picture.upload }
    : { id: picture.id, content: picture.content, time: picture.time };

/**
 * @param {Named[]} pictures
 * @returns {Promise<(Hit | null)[]>}
 */
export const lookUp = async (pictures) =>
  pictures.length ? ask("lookup", { pictures: pictures.map(reference) }) : [];

export async function current(key) {
  const [picture] = await lookUp([named(key)]);
  if (!picture) throw new Problem("That picture has left the index, or its file has changed.", 410);
  return picture;
}

/** Returns the picture that an address is about, or null. */
export async function subjectOf(parameters) {
  if (parameters.has("image")) return current(parameters.get("image"));
  const size = (parameters.get("size") ?? "1x1").split("x").map(Number);
  return parameters.has("upload") ? { upload: parameters.get("upload"), size } : null;
}

/** @param {Named | Upload} picture */
export const thumbnail = (picture, size) =>
  "upload" in picture
    ? `api/uploads/${encodeURIComponent(picture.upload)}`
    : `api/images/${picture.id}/thumbnail${encode({ content: picture.content, time: picture.time, size })}`;

/** @param {Named} picture */
export const original = ({ id, content }) => `api/images/${id}/original${encode({ content })}`;

export function nameOf({ path, time }) {
  const name = path ? path.split(/[\\/]/).pop() : "Your picture";
  if (time == null) return name;
  return `${name} at ${Math.floor(time / 60)}:${String(Math.floor(time % 60)).padStart(2, "0")}`;
}

/** @param {Hit} picture */
export const folderOf = ({ path }) => path.replace(/[\\/][^\\/]*$/, "") || "/";

export function fileSize(bytes) {
  if (bytes < 1e6) return `${Math.ceil(bytes / 1e3)} kB`;
  return bytes < 1e9 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}

/** @param {Hit} picture */
export const measures = ({ size, bytes }) => `${size.join(" × ")} · ${fileSize(bytes)}`;
