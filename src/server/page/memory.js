// The memory plan: a bar of the loaded models for each device, and a row for each model.

import { $, element } from "./dom.js";

const size = (bytes) => `${Math.ceil(bytes / 2 ** 20).toLocaleString("en")} MiB`;
const deviceOf = ({ plan }) => plan.gpu_name ?? "CPU";
const partsOf = (plan) => ({
  weights: plan.weight_bytes,
  cache: plan.kv_bytes + plan.context_bytes,
  working: plan.working_bytes,
});

export function showMemory(models) {
  const devices = Map.groupBy(models, deviceOf);
  $("devices").replaceChildren(...[...devices].map(([name, offered]) => memoryBar(name, offered)));
  $("plans").replaceChildren(...models.map(planRow));
  $("memory").hidden = false;
}

function memoryBar(device, offered) {
  const held = offered.filter((model) => model.loaded);
  const used = held.reduce((sum, { plan }) => sum + plan.total_bytes, 0);
  const budget = offered[0].device_budget_bytes ?? used;
  const parts = held.flatMap(({ id, plan }) =>
    Object.entries(partsOf(plan))
      .filter(([, bytes]) => bytes > 0)
      .map(([className, bytes]) => {
        const part = element("span", { className, title: `${id}: ${className}, ${size(bytes)}` });
        part.style.width = `${(100 * bytes) / budget}%`;
        return part;
      }),
  );
  const caption = [element("b", {}, device), element("span", {}, `${size(used)} of ${size(budget)}`)];
  return element(
    "div",
    {},
    element("div", { className: "caption" }, ...caption),
    element("div", { className: "bar" }, ...parts),
  );
}

function planRow(model) {
  const { plan } = model;
  const place = deviceOf(model) + (model.loaded ? "" : ", not loaded");
  const precision = plan.dtype + (plan.quantize === "none" ? "" : `, ${plan.quantize} weights`);
  const sizes = [...Object.values(partsOf(plan)), plan.total_bytes].map(size);
  const cells = [model.id, place, precision, plan.slots, ...sizes];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}
