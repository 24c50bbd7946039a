import { asOptions, ask, count, fill, h, picker } from "./dom.js";

export function findings(folders, controls, content) {
  const models = folders.flatMap((folder) => folder.models);
  if (!models.length) return content.append("There are no model graphs in this logdir.");
  const model = picker("graph", "Model", load);
  model.offer(asOptions(models), models[0]);
  controls.append(model.element);
  load();

  function load() {
    fill(content, async () => {
      const graph = await ask("graph", { model: model.value });
      const size = `${count(graph.nodes, "node")} and ${count(graph.parameters, "parameter")}`;
      const verdict = graph.findings.length ? count(graph.findings.length, "finding") : "✓ No findings";
      return [h("h2", {}, `${verdict} in ${size}`), ...graph.findings.map(card)];
    });
  }
}

function card({ kind, place, text, cure }) {
  const title = kind[0].toUpperCase() + kind.slice(1).replaceAll("_", " ");
  return h("div", { class: "finding" }, h("h3", {}, `${title}: `, h("span", { class: "name" }, place)), h("p", {}, text), h("p", {}, h("b", {}, "Cure: "), cure));
}
