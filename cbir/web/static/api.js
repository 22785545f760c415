// Calls to the server, and the addresses of views.

export const PAGE = 60;

async function call(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server does not answer. Is cbir serve still running?");
  });
  const content = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new Error(content.detail[0].toUpperCase() + content.detail.slice(1));
  return content;
}

// An array gives a parameter several values; null and undefined leave it out.
function encode(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter((value) => value != null && value !== "").map((value) => [name, value]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const get = (path, parameters = {}) => call(path + encode(parameters));

export const send = (path, body, method = "POST") =>
  call(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const upload = (file) => call("uploads", { method: "POST", body: file });

export const link = (view, parameters = {}) => `#/${view}${encode(parameters)}`;

export const thumbnail = ({ id, time, upload: key }, size) =>
  key ? `api/uploads/${encodeURIComponent(key)}` : `api/images/${id}/thumbnail${encode({ time, size })}`;

// In an address, an indexed picture is "id" or "id@seconds".
export const keyOf = ({ id, time }) => (time == null ? `${id}` : `${id}@${time}`);

export function pictureOf(key) {
  const [id, time] = key.split("@").map(Number);
  return { id, time };
}

// Returns the picture that an address names, with its details, or null.
export async function chosenPicture(parameters) {
  if (parameters.has("upload")) {
    return { upload: parameters.get("upload"), size: parameters.get("size").split("x").map(Number) };
  }
  if (!parameters.has("image")) return null;
  const { id, time } = pictureOf(parameters.get("image"));
  return get(`images/${id}`, { time });
}

export const reference = ({ id, time, upload: key }) => (key ? { upload: key } : { id, time });

export const addressOf = (picture) =>
  picture.upload ? { upload: picture.upload, size: picture.size.join("x") } : { image: keyOf(picture) };
