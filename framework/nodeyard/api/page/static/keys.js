// Keyboard shortcuts. Everything that they do can also be done with Tab and Enter.

import { inform, isAsking } from "./dialog.js";
import { h } from "./dom.js";
import { here, linkWith } from "./place.js";

const HELP = [
  ["1 … 9  0", "Go to a view"],
  ["/", "Search"],
  ["j  k", "Next and previous row"],
  ["Enter", "Open the lease, node or job"],
  ["n  p", "Next and previous page"],
  ["Esc", "Close the detail, or leave the search"],
  ["?", "Show these keys"],
];

const STOPS = "tbody tr, .member, .alarm, article.card";

const all = (selector) => [...document.querySelectorAll(selector)];

export function showKeys() {
  inform("Keys", h("dl", {}, HELP.map(([keys, text]) =>
    [h("dt", {}, h("kbd", {}, keys)), h("dd", {}, text)])));
}

function step(by) {
  // A card that holds rows is passed over for its rows.
  const stops = all(`main :is(${STOPS})`).filter((each) => !each.querySelector(STOPS));
  const focused = stops.findIndex((each) => each.contains(document.activeElement));
  const at = focused < 0 ? stops.findIndex((each) => each.matches(".open")) : focused;
  const next = stops[at < 0 ? 0 : at + by];
  // Enter follows a row's first link. A row without one takes the focus itself.
  if (next) ([...next.querySelectorAll("a")].find((link) => link.checkVisibility()) ?? next).focus();
}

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
  const view = /^\d$/.test(event.key) && all("nav.views a")["1234567890".indexOf(event.key)];
  if (!view && !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  if (view) view.click();
  else KEYS[event.key]();
}
