// Keyboard shortcuts. Everything that they do can also be done with Tab and Enter.

import { inform, isAsking } from "./dialog.js";
import { h } from "./dom.js";
import { here, linkWith } from "./place.js";

const HELP = [
  ["1 … 9", "Go to a view"],
  ["/", "Search"],
  ["j  k", "Next and previous row"],
  ["Enter", "Open the lease, node or job"],
  ["n  p", "Next and previous page"],
  ["Esc", "Close the detail, or leave the search"],
  ["?", "Show these keys"],
];

const all = (selector) => [...document.querySelectorAll(selector)];

export function showKeys() {
  inform("Keys", h("dl", {}, HELP.map(([keys, text]) =>
    [h("dt", {}, h("kbd", {}, keys)), h("dd", {}, text)])));
}

function step(by) {
  const stops = all("main tbody tr, main a.member").filter((each) => target(each));
  const at = stops.findIndex((each) => each.contains(document.activeElement));
  const next = stops[at < 0 ? 0 : at + by];
  if (next) target(next).focus();
}

const target = (stop) => (stop.matches("a") ? stop : stop.querySelector("a"));

const KEYS = {
  "/": () => document.querySelector("[type=search]")?.focus(),
  "?": showKeys,
  j: () => step(1),
  k: () => step(-1),
  n: () => document.querySelector("[rel=next]")?.click(),
  p: () => document.querySelector("[rel=prev]")?.click(),
  Escape: () => here().show && location.assign(linkWith({ show: null })),
};

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || isAsking()) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape" && event.target.matches("[data-filter]")) {
      event.preventDefault();
      document.querySelector("main").focus();
    }
    return;
  }
  const view = /^[1-9]$/.test(event.key) && all("nav.views a")[event.key - 1];
  if (!view && !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  if (view) view.click();
  else KEYS[event.key]();
}
