import { asOptions, ask, count, figure, fill, h, picker, problem, table } from "./dom.js";

const WORDS = { identical: "= frozen", changed: "changed", added: "+ added", removed: "− removed", reshaped: "△ reshaped", ambiguous: "? ambiguous", damaged: "⚠ damaged" };

export function changes(folders, controls, content) {
  const checkpoints = folders.flatMap((folder) => folder.checkpoints);
  const runs = folders.filter((folder) => folder.checkpoints.length > 1);
  if (checkpoints.length < 2) return content.append("Changes need two checkpoints, and this logdir has fewer.");
  const [between, overSteps] = [h("section"), h("section")];
  const [from, to] = [picker("from", "From", compare), picker("to", "To", compare)];
  const run = picker("drift", "Over the steps of", follow);
  const likely = runs[0]?.checkpoints ?? checkpoints;
  from.offer(asOptions(checkpoints), likely[0]);
  to.offer(asOptions(checkpoints), likely.at(-1));
  run.offer(asOptions(runs.map((folder) => folder.run)), runs[0]?.run);
  controls.append(from.element, to.element, runs.length ? run.element : "");
  content.append(between, overSteps);
  compare();
  if (runs.length) follow();

  function compare() {
    fill(between, async () => layerBars((await ask("diff", { a: from.value, b: to.value })).layers));
  }

  function follow() {
    fill(overSteps, async () => driftGrid(run.value, (await ask("drift", { run: run.value })).intervals));
  }
}

const sizeOf = (layer) => (typeof layer?.relative === "string" ? Infinity : (layer?.relative ?? 0));
const largest = (layers) => layers.map(sizeOf).filter(Number.isFinite).reduce((a, b) => Math.max(a, b), 1e-30);
const percent = (layer) => (typeof layer.relative === "number" ? `${figure(100 * layer.relative)}%` : layer.relative && `⚠ ${layer.relative}`);
const heading = (text, isNumber) => h("th", { class: isNumber ? "number" : "" }, text);

function layerBars(layers) {
  const top = largest(layers);
  const row = (layer) =>
    h(
      "tr",
      { class: layer.status === "identical" ? "faint" : "" },
      h("td", { class: "name" }, layer.layer),
      h("td", { class: "number" }, layer.parameters.toLocaleString("en")),
      h("td", { class: layer.status === "damaged" ? "flag" : "" }, WORDS[layer.status]),
      h("td", { class: "number" }, sizeOf(layer) > 0 && percent(layer)),
      h("td", { class: "track" }, sizeOf(layer) > 0 && h("div", { class: "bar", style: `width: ${100 * Math.min(1, sizeOf(layer) / top)}%` })),
      h("td", { class: "number" }, sizeOf(layer) > 0 && figure(layer.largest)),
    );
  const frozen = layers.filter((layer) => layer.status === "identical").length;
  const headings = [heading("layer"), heading("parameters", true), heading("status"), heading("change", true), heading(""), heading("largest", true)];
  return [
    h("h2", {}, `${count(layers.length, "layer")}, ${frozen} frozen`),
    table(headings, layers.map(row)),
    h("p", { class: "note" }, "The change is the norm of the difference, as a share of the layer's norm before it."),
  ];
}

function driftGrid(run, intervals) {
  const columns = intervals.map((interval) => new Map(interval.layers.map((layer) => [layer.layer, layer])));
  const top = largest(intervals.flatMap((interval) => interval.layers));
  const cell = (layer) =>
    h("td", { class: "number heat", style: `--heat: ${Math.min(1, sizeOf(layer) / top)}` }, layer && (sizeOf(layer) ? percent(layer) : WORDS[layer.status]));
  const row = (name) => h("tr", {}, h("td", { class: "name" }, name), columns.map((column) => cell(column.get(name))));
  const step = (name) => name.match(/\d+(?=\D*(\.h5)?$)/)?.[0] ?? name;
  return [
    h("h2", {}, `From each checkpoint of ${run} to the next`),
    table([heading("layer"), intervals.map(({ a, b }) => heading(`${step(a)} → ${step(b)}`, true))], [...new Set(columns.flatMap((column) => [...column.keys()]))].map(row)),
    ...[...new Set(intervals.map((interval) => interval.error).filter(Boolean))].map(problem),
  ];
}
