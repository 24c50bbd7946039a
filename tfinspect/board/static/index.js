import { changes } from "./changes.js";
import { ask, fill, h } from "./dom.js";
import { findings } from "./findings.js";
import { restore } from "./restore.js";
import { variables } from "./variables.js";

// Each view takes the logdir's folders, and fills the side bar and the main area.
const VIEWS = { Variables: variables, Restore: restore, Changes: changes, "Graph findings": findings };

export function render() {
  document.head.append(h("link", { rel: "stylesheet", href: new URL("style.css", import.meta.url) }));
  followTheme();
  const names = Object.keys(VIEWS);
  const side = h("aside");
  const main = h("main", { role: "tabpanel", tabindex: 0 });
  let current = 0;
  let catalog = ask("catalog");

  function open(number) {
    current = (number + names.length) % names.length;
    tabs.forEach((tab, index) => {
      tab.setAttribute("aria-selected", index === current);
      tab.tabIndex = index === current ? 0 : -1;
    });
    const [controls, content] = [h("div"), h("div")];
    const view = VIEWS[names[current]];
    side.replaceChildren(controls);
    fill(main, async () => (view((await catalog).folders, controls, content), content));
  }

  function move(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) open(current + step), tabs[current].focus();
  }

  const tabs = names.map((name, number) => h("button", { role: "tab", onclick: () => open(number), onkeydown: move }, name));
  document.body.append(h("nav", { role: "tablist" }, tabs), side, main);
  open(0);
  onReload(async () => {
    const [before, now] = await Promise.all([catalog.catch(() => null), ask("catalog")]);
    catalog = Promise.resolve(now);
    if (JSON.stringify(before) !== JSON.stringify(now)) open(current);
  });
}

function followTheme() {
  const host = parent.document.body;
  const follow = () => document.documentElement.classList.toggle("dark", host.classList.contains("dark-mode"));
  new MutationObserver(follow).observe(host, { attributeFilter: ["class"] });
  follow();
}

// TensorBoard tells a plugin of its reloads over a channel that the plugin opens.
function onReload(reload) {
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = ({ data }) => {
    const { type, id } = JSON.parse(data);
    port1.postMessage(JSON.stringify({ type, id, payload: null, error: null, isReply: true }));
    if (type === "experimental.DataReloaded") reload();
  };
  parent.postMessage("experimental.bootstrap", location.origin, [port2]);
}
