// The hosts that providers report, with their state and their use.

import { h } from "./dom.js";
import { formatFor, plural } from "./format.js";
import { listing } from "./listing.js";
import { badge, bar, dim, linked, table } from "./parts.js";
import { linkTo } from "./place.js";
import { meter } from "./providers.js";

function use([resource, { usable, ours, foreign, free }]) {
  const format = formatFor(resource);
  const label = `${resource}: ${format(ours)} used by Nodeyard, ${format(foreign)} foreign, ` +
    `${format(Math.max(free, 0))} free`;
  const parts = Object.entries({ ours, gap: free, foreign });
  return meter(resource, bar(label, Math.max(usable, ours + foreign), parts),
    h("span", { class: free <= 0 && "full" }, format(ours + foreign), dim(` of ${format(usable)}`)), label);
}

const nodesLink = ({ name, provider, nodes }) =>
  h("a", { href: linkTo({ view: "nodes", provider, search: `"${name}"` }) }, plural(nodes, "node"));

function notes(host) {
  const emptying = host.members ? "evacuating" : "evacuated";
  const troubles = [
    host.disabled !== null && `${host.evacuating ? emptying : "disabled"}: ${host.disabled}`,
    host.state === "closed" && host.closed,
    host.obstacle && `its stack members cannot leave: ${host.obstacle}`,
  ];
  const pairs = Object.entries(host.attributes).map(([key, value]) => `${key}=${value}`);
  return [troubles.filter(Boolean).map((text) => h("p.trouble", {}, linked(text))), dim(pairs.join(" · "))];
}

export const hosts = listing({
  noun: "hosts",
  filters: ["provider"],
  none: ["No hosts", "A provider's hosts appear here if Nodeyard uses its host inventory."],
  body: (items) => table("Hosts", [
    ["Host", (host) => h("strong", {}, host.name)],
    ["State", (host) => badge(host.state)],
    ["Provider", (host) => host.provider],
    ["Zone and rack", (host) => [host.zone, host.rack].filter(Boolean).join(" / "), "minor"],
    ["Nodes", nodesLink, "figure"],
    ["Use", (host) => h("div.meters", {}, Object.entries(host.resources).map(use)), "use"],
    ["Notes", notes, "prose"],
  ], items, (host) => `${host.provider}/${host.name}`),
});
