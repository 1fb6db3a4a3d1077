// The components that several views share.

import { h } from "./dom.js";
import { moment, number, since } from "./format.js";
import { here, linkWith } from "./place.js";

const TONES = {
  good: ["ok", "ready", "active", "serving", "alive", "succeeded", "idle"],
  busy: ["in-use", "running", "busy"],
  passing: [
    "pending", "launching", "starting", "changing", "moving", "joining", "building", "uploading",
    "checking", "cordoning", "uncordoning", "draining", "unplaced", "waiting", "registering",
  ],
  aside: ["held", "paused", "rate-limited", "suspect", "unknown", "closed", "disabled", "unchecked"],
  bad: ["failed", "failing", "suspended", "missing", "degraded", "dead", "timed-out", "lost"],
};
const IDS = /\b([lnj]-[a-z0-9]{8}-\d+)\b/;

export const toneOf = (state) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "quiet";

export const badge = (state, text = state) => h("span.badge", { class: toneOf(state) }, text);
export const dim = (...text) => h("span.dim", {}, text);

/** Name the token behind a row. Only a narrow table, which may have no headings, shows the "by". */
export const actor = (name) => name && h("span", {}, h("span.narrow.dim", {}, "by "), name);
export const clipped = (text) => h("span.clipped", { title: text }, text);
export const age = (time) => h("time", { datetime: time, title: moment(time) }, since(time));

/** A link that opens the detail of a lease, a node or a job. */
export const idLink = (id) =>
  id && h("a.id", { key: id, href: linkWith({ show: id }), "data-show": id }, id);

/** Show a message from the server, with the ids of leases, nodes and jobs in it as links. */
export const linked = (text) =>
  text.split(IDS).map((part, index) => (index % 2 ? idLink(part) : part));

export const empty = (title, ...advice) =>
  h("div.empty", { key: "empty" }, h("strong", {}, title), h("p", {}, advice));

export const command = (text) => h("code", {}, text);

/** Each column is [title, cell, classes]. A `minor` column is hidden in a narrow window. */
export function table(name, columns, items, keyOf = (item) => item.id) {
  const shown = columns.filter(Boolean);
  const open = here().show;
  const head = ([title, , kind]) =>
    h("th", { scope: "col", class: kind }, title || h("span.unseen", {}, "Actions"));
  const row = (item) =>
    h("tr", { key: keyOf(item), tabindex: -1, class: keyOf(item) === open && "open" },
      shown.map(([, cell, kind]) => h("td", { class: kind }, cell(item))));
  return h("div.scrolls", { key: name },
    h("table", { "aria-label": name },
      h("thead", {}, h("tr", {}, shown.map(head))),
      h("tbody", {}, items.map(row))));
}

/** Draw a bar of [class, amount] parts, end to end, with a mark at the amount `tick`. */
export function bar(label, whole, parts, tick = null) {
  const share = (amount) => `${(100 * amount) / (whole || 1)}%`;
  let start = 0;
  const rects = parts.filter(([, amount]) => amount > 0).map(([kind, amount]) => {
    const x = share(start);
    start += amount;
    return h("rect", { key: kind, class: kind, x, width: share(amount), height: "100%" });
  });
  return h("svg.bar", { role: "img", "aria-label": label }, rects,
    tick !== null && h("rect.tick", { key: "tick", x: share(tick), width: 2, height: "100%" }));
}

export const more = (shown, total, noun) =>
  total > shown && h("p.more", { key: "more" }, `and ${number(total - shown)} more ${noun}`);

export const section = (title, aside, ...body) =>
  h("section", { key: title, "aria-label": title }, h("header", {}, h("h2", {}, title), aside), body);

/** A list of [name, value] pairs, without those that have no value. */
export const facts = (pairs) =>
  h("dl", {}, pairs.filter(([, value]) => (value ?? null) !== null).map(([name, value]) =>
    [h("dt", { key: name }, name), h("dd", { key: name }, value)]));

export const metadataSection = (metadata) =>
  Object.keys(metadata).length > 0 && section("Metadata", null, facts(Object.entries(metadata)));
