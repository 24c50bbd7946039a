import { ask, count, figure, fill, h, picker, problem, shapeText, table } from "./dom.js";
import { tensorDetail } from "./tensor.js";

const PAGE = 300; // rows drawn at a time
const STATISTICS = ["min", "max", "mean", "std"];
const SORT_KEYS = {
  name: (tensor) => tensor.name,
  shape: (tensor) => tensor.shape.reduce((a, b) => a * b, 1),
  role: (tensor) => tensor.role,
  ...Object.fromEntries(STATISTICS.map((name) => [name, (tensor) => Number(tensor.stats?.[name] ?? -Infinity)])),
};
const collator = new Intl.Collator("en", { numeric: true });

export function variables(folders, controls, content) {
  const runs = folders.filter((folder) => folder.checkpoints.length);
  if (!runs.length) return content.append("There are no checkpoints in this logdir.");
  let tree;
  const run = picker("run", "Run", offerSteps);
  const step = picker("step", "Step", load);
  const search = h("input", { type: "search", "aria-label": "Search", oninput: () => tree?.draw() });
  controls.append(run.element, step.element, h("label", {}, "Search", search));
  run.offer(runs.map((folder) => [folder.run, folder.run]), runs[0].run);
  offerSteps();

  function offerSteps() {
    const { checkpoints } = runs.find((folder) => folder.run === run.value);
    step.offer(checkpoints.map((path) => [path, path.split("/").at(-1)]));
    load();
  }

  function load() {
    const checkpoint = step.value;
    fill(content, async () => {
      const made = new Tree(checkpoint, await ask("variables", { checkpoint }), search);
      if (checkpoint === step.value) tree = made;
      return made.element;
    });
  }
}

const scopeOf = (tensor) => (tensor.role === "weight" ? tensor.name.split("/").slice(0, -1) : [`(${tensor.role})`]);
const flagOf = ({ stats }) => (stats?.damage ? "⚠ damaged" : stats?.nan ? "⚠ NaN" : stats?.inf ? "⚠ Inf" : "");

class Tree {
  constructor(checkpoint, listing, search) {
    Object.assign(this, { checkpoint, listing, search, limit: PAGE, order: null, toggled: new Set() });
    this.list = h("div");
    this.flags = h("span", { class: "flag", role: "status" });
    this.detail = h("div", { class: "detail-panel" });
    const title = `${count(listing.parameters, "parameter")} in ${count(listing.tensors.length, "tensor")} `;
    const notes = listing.notes.map((note) => (listing.data_missing ? problem(note) : h("p", { class: "note" }, note)));
    this.element = h("div", { class: "split" }, h("div", {}, h("h2", {}, title, this.flags), notes, this.list), this.detail);
    this.draw();
    ask("stats", { checkpoint }).then((stats) => this.addStats(stats), (error) => this.list.before(problem(error.message)));
  }

  addStats({ tensors }) {
    const byKey = new Map(tensors.map((stats) => [stats.key, stats]));
    for (const tensor of this.listing.tensors) tensor.stats = byKey.get(tensor.key);
    const flagged = this.listing.tensors.filter(flagOf).length;
    this.flags.textContent = flagged ? `⚠ ${flagged} with NaN, Inf or damage` : "";
    this.draw();
  }

  draw() {
    const focused = this.list.contains(document.activeElement) && document.activeElement.dataset.id;
    const wanted = this.search.value.trim().toLowerCase();
    const matches = (tensor) => `${tensor.name} ${tensor.key} ${tensor.role} ${flagOf(tensor)}`.toLowerCase().includes(wanted);
    const tensors = this.listing.tensors.filter(matches);
    if (this.order) {
      const [key, sign] = [SORT_KEYS[this.order.column], this.order.sign];
      const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
      tensors.sort((a, b) => sign * compare(key(a), key(b)));
    }
    const rows = wanted || this.order ? tensors.map((tensor) => () => this.leaf(tensor, 0)) : this.branch(tensors, 0);
    const more = h("button", { class: "action", "data-id": "more", onclick: () => ((this.limit += PAGE), this.draw()) }, "Show more");
    const headings = Object.keys(SORT_KEYS).map((column) => this.heading(column));
    this.list.replaceChildren(
      table(headings, rows.slice(0, this.limit).map((row) => row())),
      h("p", { class: "faint" }, rows.length > this.limit ? [`${count(rows.length - this.limit, "more row")}. `, more] : !rows.length && "Nothing matches."),
    );
    if (focused) [...this.list.querySelectorAll("button")].find((button) => button.dataset.id === focused)?.focus();
  }

  heading(column) {
    const sign = this.order?.column === column ? this.order.sign : 0;
    const onclick = () => ((this.order = sign < 0 ? null : { column, sign: sign ? -1 : 1 }), this.draw());
    const properties = { class: STATISTICS.includes(column) ? "number" : "", "aria-sort": ["descending", "none", "ascending"][sign + 1] };
    return h("th", properties, h("button", { "data-id": `sort ${column}`, onclick }, column, [" ▼", "", " ▲"][sign + 1]));
  }

  // The rows for these tensors, as functions, so that only those on show are built.
  branch(tensors, depth) {
    const groups = new Map();
    for (const tensor of tensors) {
      const key = scopeOf(tensor)[depth] ?? tensor;
      groups.get(key)?.push(tensor) ?? groups.set(key, [tensor]);
    }
    return [...groups].flatMap(([scope, members]) => {
      if (typeof scope !== "string") return [() => this.leaf(scope, depth)];
      const id = scopeOf(members[0]).slice(0, depth + 1).join("/");
      const open = this.toggled.has(id) !== (members[0].role === "weight" && this.listing.tensors.length <= PAGE);
      return [() => this.scope(id, scope, members, depth, open), ...(open ? this.branch(members, depth + 1) : [])];
    });
  }

  scope(id, name, members, depth, open) {
    const onclick = () => (this.toggled.delete(id) || this.toggled.add(id), this.draw());
    const button = h("button", { "data-id": `scope ${id}`, "aria-expanded": open }, open ? "▾ " : "▸ ", name);
    const flag = members.map(flagOf).find(Boolean);
    const summary = h("td", { class: "faint", colspan: 6 }, count(members.length, "tensor"), " ", flag && h("span", { class: "flag" }, flag));
    return h("tr", { class: "pickable", onclick }, nameCell(depth, button), summary);
  }

  leaf(tensor, depth) {
    const onclick = () => {
      this.chosen = tensor;
      this.draw();
      fill(this.detail, async () => tensorDetail(await ask("tensor", { checkpoint: this.checkpoint, key: tensor.key })));
    };
    const label = depth && tensor.role === "weight" ? tensor.name.split("/").at(-1) : tensor.name;
    const button = h("button", { "data-id": `tensor ${tensor.key}`, title: tensor.key }, label);
    return h(
      "tr",
      { class: `pickable ${tensor === this.chosen ? "chosen" : ""}`, onclick },
      nameCell(depth, button, " ", h("span", { class: "flag" }, flagOf(tensor))),
      h("td", { title: tensor.dtype }, shapeText(tensor.shape)),
      h("td", { class: "faint" }, tensor.about || tensor.role),
      STATISTICS.map((name) => h("td", { class: "number" }, figure(tensor.stats?.[name]))),
    );
  }
}

const nameCell = (depth, ...children) => h("td", { class: "name", style: `padding-left: ${10 + 16 * depth}px` }, children);
