// A chart of stacked columns over time.

import { h } from "./dom.js";

const LINES = 4;
const LABELS = 6;

function roundedUp(most) {
  const scale = 10 ** Math.floor(Math.log10(most / LINES));
  return LINES * scale * [1, 1.5, 2, 2.5, 3, 4, 6, 10].find((each) => LINES * scale * each >= most * 0.9999);
}

/** Each column is { label, title, parts }, and each part is [class, amount], lowest first. */
export function chart(name, columns, format, legend = []) {
  const sum = (column) => column.parts.reduce((total, [, amount]) => total + amount, 0);
  const top = roundedUp(Math.max(...columns.map(sum)) || 1);
  const percent = (share) => `${(100 * share).toFixed(3)}%`;
  const slot = 1 / columns.length;

  const draw = (column, index) => {
    let below = 0;
    const rects = column.parts.filter(([, amount]) => amount > 0).map(([kind, amount]) => {
      below += amount;
      const place = { x: percent((index + 0.1) * slot), y: percent(1 - below / top) };
      return h("rect", { key: kind, class: kind, ...place, width: percent(0.8 * slot), height: percent(amount / top) });
    });
    return h("g", { key: index }, h("title", {}, column.title),
      h("rect.slot", { key: "slot", x: percent(index * slot), width: percent(slot), height: "100%" }), rects);
  };
  const levels = Array.from({ length: LINES + 1 }, (_, index) => index / LINES);
  const every = Math.ceil(columns.length / LABELS);
  const label = (column, index) => (columns.length - 1 - index) % every === every >> 1 &&
    h("text", { key: index, x: percent((index + 0.5) * slot), y: "100%", dy: 16, "text-anchor": "middle" }, column.label);

  return h("figure.card.chart", { key: name },
    h("figcaption", {}, h("h3", {}, name),
      h("span.legend", {}, legend.map(([kind, text]) => h("span", {}, h("i", { class: kind }), text)))),
    h("svg", { role: "img", "aria-label": `${name} over time` },
      levels.map((level) => [
        h("rect.level", { key: `line ${level}`, y: percent(level), width: "100%", height: 1 }),
        h("text", { key: `level ${level}`, x: -8, y: percent(level), dy: 4, "text-anchor": "end" },
          format(top * (1 - level))),
      ]),
      columns.map(draw), columns.map(label)));
}
