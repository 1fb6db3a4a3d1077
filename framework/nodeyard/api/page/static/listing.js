// What surrounds every list: its filters, its pages, and what to say when it is empty.

import { h } from "./dom.js";
import { number } from "./format.js";
import { command, empty } from "./parts.js";
import { isFiltered, linkTo, linkWith } from "./place.js";

const SEARCH_LENGTH = 200;

function choices(filter, status, tenants) {
  if (filter === "provider") return status.providers.map((each) => each.name);
  if (filter === "tenant") return tenants;
  return status.providers.flatMap((each) => Object.keys(each.labels)).sort();
}

export function select(filter, chosen, known) {
  const names = [...new Set([...known, chosen].filter(Boolean))];
  if (names.length < 2 && !chosen) return null;
  return h("select", { key: filter, "data-filter": filter, "aria-label": `Filter by ${filter}` },
    h("option", { value: "" }, `Any ${filter}`),
    names.map((name) => h("option", { key: name, value: name, selected: name === chosen }, name)));
}

function states(place, counts) {
  const chip = (state, count) =>
    h("a", {
      key: state,
      href: linkWith({ state, page: null }),
      "aria-current": state === (place.state ?? "") && "true",
    }, state || "all", " ", h("span.count", {}, number(count)));
  const entries = Object.entries(counts);
  const all = entries.reduce((sum, [, count]) => sum + count, 0);
  return entries.length > 0 && h("nav.chips", { "aria-label": "Filter by state" },
    chip("", all), entries.map(([state, count]) => chip(state, count)));
}

function pager({ page, pages, first, items, total }) {
  const step = (text, rel, to) =>
    h("a.button", {
      href: linkWith({ page: Math.min(Math.max(to, 1), pages) }),
      rel,
      "aria-disabled": (to < 1 || to > pages) && "true",
    }, text);
  return pages > 1 && h("nav.pager", { key: "pages", "aria-label": "Pages" },
    h("span", {}, `${number(first)} to ${number(first + items.length - 1)} of ${number(total)}`),
    step("Previous", "prev", page - 1), step("Next", "next", page + 1));
}

/** Make a view of a list. `none` is the title, advice and command to show if it is empty. */
export function listing({ noun, filters, none: [title, advice, example], body }) {
  return (snapshot, place) => {
    const { content, status, tenants } = snapshot;
    const clear = h("a", { href: linkTo({ view: place.view }) }, "Clear the filters");
    const nothing = isFiltered(place)
      ? empty(`No ${noun} match`, clear)
      : empty(title, advice, example && [" ", command(example)]);
    return [
      h("div.filters", { key: "filters", role: "search" },
        h("input", {
          type: "search",
          "data-filter": "search",
          value: place.search ?? "",
          maxlength: SEARCH_LENGTH,
          placeholder: `Search ${noun}  /`,
          "aria-label": `Search ${noun}`,
        }),
        filters.map((each) => select(each, place[each], choices(each, status, tenants))),
        content && states(place, content.states)),
      content && (content.total ? [body(content.items, snapshot), pager(content)] : nothing),
    ];
  };
}
