import { asOptions, ask, fill, h, picker } from "./dom.js";

export function restore(folders, controls, content) {
  const reports = folders.filter((folder) => folder.report).map((folder) => [folder.report, folder.run]);
  const [checkpoints, models] = ["checkpoints", "models"].map((kind) => folders.flatMap((folder) => folder[kind]));
  const report = picker("report", "Recorded report", load);
  const checkpoint = picker("checkpoint", "Checkpoint", load);
  const model = picker("model", "Model", load);
  report.offer([["", "None: check a checkpoint"], ...reports], reports[0]?.[0] ?? "");
  checkpoint.offer(asOptions(checkpoints));
  model.offer(asOptions(models), models.findLast((path) => path.startsWith(checkpoints.at(-1))) ?? models.at(-1));
  controls.append(report.element, checkpoint.element, model.element);
  load();

  function load() {
    report.element.style.display = reports.length ? "" : "none";
    for (const each of [checkpoint, model]) each.element.style.display = report.value ? "none" : "";
    fill(content, async () => {
      if (!report.value && !(checkpoint.value && model.value)) {
        return "A check needs a checkpoint and a model graph in the logdir. Record one from elsewhere with tfinspect check --logdir.";
      }
      const question = report.value ? ask("report", { report: report.value }) : ask("check", { checkpoint: checkpoint.value, model: model.value });
      const holder = h("div");
      holder.innerHTML = (await question).html; // the library's own markup, in which it has escaped every name
      holder.querySelector(".command")?.append(copyButton(holder.querySelector(".command code")));
      return holder;
    });
  }
}

function copyButton(code) {
  async function onclick() {
    getSelection().selectAllChildren(code);
    // The clipboard API is absent where TensorBoard is served over plain HTTP from another machine.
    const copied = await (navigator.clipboard?.writeText(code.textContent).then(() => true, () => false) ?? document.execCommand("copy"));
    button.textContent = copied ? "Copied" : "Press Ctrl+C";
  }
  const button = h("button", { class: "action", onclick }, "Copy");
  return button;
}
