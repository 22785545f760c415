// Building elements. Strings always become text nodes, so no name or label is ever parsed as HTML.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const message = (title, ...details) =>
  el("div", { class: "message" }, el("h2", {}, title), details.map((text) => el("p", {}, text)));

export const failure = (error) =>
  el("div", { class: "message error", role: "alert" },
    el("h2", {}, "That did not work"), el("p", {}, error.message));

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function notify(...content) {
  const notice = document.querySelector("#notice");
  notice.replaceChildren(...content);
  notice.hidden = !content.length;
}

// Appends further pages to `list` as its end scrolls into view, until a page comes back short.
export function endless(list, pageSize, nextPage) {
  const end = el("div");
  const observer = new IntersectionObserver(async ([{ isIntersecting }]) => {
    if (!isIntersecting) return;
    observer.unobserve(end);
    try {
      const nodes = await nextPage(list.children.length);
      list.append(...nodes);
      if (nodes.length === pageSize) observer.observe(end);
    } catch (error) {
      end.append(failure(error));
    }
  }, { rootMargin: "600px" });
  if (list.children.length >= pageSize) observer.observe(end);
  return [list, end];
}
