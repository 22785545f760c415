// Calls to the server, with errors that a person can read.

import { sentence, sleep } from "./ui.js";

const RETRY_MILLISECONDS = [300, 1200];
const POLL_MILLISECONDS = 250;
const UNREACHABLE = "The server does not answer. Is cbir serve still running?";
const BY_STATUS = {
  0: UNREACHABLE,
  401: "The server wants its token. Load the page again, and enter it.",
  422: "This address holds a value that cannot be used.",
  502: UNREACHABLE,
  503: UNREACHABLE,
  504: UNREACHABLE,
};
// Tells the server that the call comes from its own page, even through a proxy.
const OWN_PAGE = { "X-Requested-With": "etree-cbir" };

export class Problem extends Error {
  constructor(message, status = 400) {
    super(message);
    this.status = status;
  }

  get mayPass() {
    return this.message === UNREACHABLE;
  }
}

function parsed(status, text) {
  const isOurs = /^[[{"n]/.test(text); // A proxy answers in HTML.
  if (status === 200 && isOurs) return JSON.parse(text);
  const unexplained =
    status === 413 ? "it is too large for the proxy" : `the server failed with status ${status}`;
  throw new Problem(BY_STATUS[status] ?? sentence(isOurs ? JSON.parse(text).detail : unexplained), status);
}

export function explain(error) {
  if (error instanceof Problem) return error.message;
  console.error(error);
  return "The page has a fault. Loading it again may help.";
}

async function once(path, method, body) {
  const headers = { ...OWN_PAGE, "Content-Type": "application/json" };
  const [status, text] = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) })
    .then(async (response) => [response.status, await response.text()])
    .catch(() => [0, ""]);
  return parsed(status, text);
}

async function patiently(path, method, body) {
  for (const pause of RETRY_MILLISECONDS) {
    try {
      return await once(path, method, body);
    } catch (error) {
      if (!(error instanceof Problem && error.mayPass)) throw error;
      await sleep(pause);
    }
  }
  return once(path, method, body);
}

/** An array gives a parameter several values; null, undefined and "" leave it out. */
export function encode(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values]
      .flat()
      .filter((value) => value != null && value !== "")
      .map((value) => [name, `${value}`]),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const get = (path, parameters = {}) => patiently(path + encode(parameters), "GET", undefined);

/** Posts a question, which is safe to repeat. */
export const ask = (path, body) => patiently(path, "POST", body);

/** Makes a change, which is tried only once. */
export const send = (path, body, method = "POST") => once(path, method, body);

/** Follows a background job until its answer has `field`, or `report` returns false. */
export async function follow(path, parameters, field, report) {
  for (;;) {
    const answer = await get(path, parameters);
    if (answer.error) throw new Problem(sentence(answer.error));
    if (answer[field]) return answer;
    if (!report(answer)) throw new Problem("You left before this had finished.");
    await sleep(answer.stage === "Starting" ? POLL_MILLISECONDS / 5 : POLL_MILLISECONDS);
  }
}

/**
 * Sends a file, and reports the share that has gone, which `fetch` cannot.
 * @returns {Promise<Upload>}
 */
export async function upload(file, report) {
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => report(loaded / total);
  request.open("POST", "api/uploads");
  for (const [name, value] of Object.entries(OWN_PAGE)) request.setRequestHeader(name, value);
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(file);
  });
  return parsed(request.status, request.responseText);
}
