// Building blocks. Strings always become text nodes, so names from files are never read as markup.

export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") element.style.cssText = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export async function ask(question, parameters = {}) {
  const response = await fetch(new URL(`${question}?${new URLSearchParams(parameters)}`, import.meta.url));
  const answer = await response.json().catch(() => ({ error: `TensorBoard answered with status ${response.status}.` }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}

export const problem = (message) => h("p", { class: "error", role: "alert" }, message);

const latest = new WeakMap();

// Fill an element with what `build` gives, or with its error. A slow answer never replaces a later one.
export async function fill(element, build) {
  const token = {};
  latest.set(element, token);
  element.replaceChildren(h("p", { class: "faint", role: "status" }, "Reading…"));
  const content = await build().catch((error) => problem(error.message));
  if (latest.get(element) === token) element.replaceChildren(...[content].flat());
}

const chosen = new Map(); // by key, so that choices outlive a reload of the data

// A labelled list of [value, text] options.
export function picker(key, label, onChange) {
  const select = h("select", { "aria-label": label, onchange: () => (chosen.set(key, select.value), onChange()) });
  return {
    element: h("label", {}, label, select),
    get value() {
      return select.value;
    },
    offer(options, preferred = options.at(-1)?.[0]) {
      select.replaceChildren(...options.map(([value, text]) => h("option", { value }, text)));
      select.value = options.some(([value]) => value === chosen.get(key)) ? chosen.get(key) : preferred;
    },
  };
}

export const asOptions = (items) => items.map((item) => [item, item]);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const shapeText = (shape) => `[${shape.join(",")}]`;

export function figure(value) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value) && Math.abs(value) < 1e7) return String(value);
  const size = Math.abs(value);
  return size < 1e-3 || size >= 1e5 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

export function table(headings, rows) {
  return h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows));
}
