// The first view: counts, alarms, providers, warm pools, the front of the queue, tenants and recent events.

import { h } from "./dom.js";
import { formatFor, number } from "./format.js";
import { age, badge, bar, dim, empty, linked, more, section, table } from "./parts.js";
import { linkTo } from "./place.js";
import { legend, meter, providerCard } from "./providers.js";
import { eventTable, queueTable } from "./tables.js";

const ALARMS_SHOWN = 50;

function tiles({ leases, nodes }) {
  const tile = (view, state, count) =>
    h("a", { href: linkTo({ view, state }) },
      h("strong", {}, number(count)), badge(state, `${view} ${state}`.replace("-", " ")));
  return h("nav.card.tiles", { "aria-label": "Counts" },
    ["active", "pending"].map((state) => tile("leases", state, leases[state])),
    Object.entries(nodes).map(([state, count]) => tile("nodes", state, count)));
}

const alarm = (each) =>
  h("div.alarm", { key: `${each.code} ${each.subject}`, tabindex: -1 },
    h("strong", {}, each.code), h("span.grows", {}, linked(each.message)),
    dim("for ", age(each.since)));

function tenantCard(tenant) {
  const use = ([resource, used]) => {
    const limit = tenant.limits[resource] ?? null;
    const format = formatFor(resource);
    if (limit === null) return meter(resource, h("span.boundless", {}, "no limit"), format(used));
    const label = `${resource}: ${format(used)} of ${format(limit)}`;
    return meter(resource, bar(label, Math.max(limit, used), [["ours", used]]),
      h("span", { class: used >= limit && "full" }, format(used), dim(` of ${format(limit)}`)));
  };
  const uses = Object.entries(tenant.used).sort();
  return h("article.card", { key: tenant.name, tabindex: -1, "aria-label": `Tenant ${tenant.name}` },
    h("header", {}, h("h3.grows", {}, tenant.name),
      h("a", { href: linkTo({ view: "leases", tenant: tenant.name }) }, "Leases")),
    uses.length ? h("div.meters", {}, uses.map(use)) : h("p.calm", {}, "No nodes, and no limits."));
}

export function overview(snapshot) {
  const { content, status } = snapshot;
  if (!content) return null;
  const { alarms, providers, queue_depth: depth } = status;
  const all = (view, text) => h("a", { href: linkTo({ view }) }, text);
  return [
    tiles(status),
    alarms.length > 0 && section("Alarms", null,
      alarms.slice(0, ALARMS_SHOWN).map(alarm), more(ALARMS_SHOWN, alarms.length, "alarms")),
    section("Providers", legend(), providers.length
      ? h("div.grid", {}, providers.map((provider) => providerCard(provider, snapshot)))
      : empty("No providers", "Add one to the config, and send the server SIGHUP.")),
    status.warm_pools.length > 0 && section("Warm pools", null, table("Warm pools", [
      ["Label", (pool) => h("strong", {}, pool.label)],
      ["Size", (pool) => number(pool.size), "figure"],
      ["Ready", (pool) => number(pool.ready), "figure"],
      ["Launching", (pool) => number(pool.launching), "figure"],
      ["Why", (pool) => pool.reason, "prose"],
    ], status.warm_pools, (pool) => pool.label)),
    section("Queue", depth > content.queue.length && all("queue", `All ${number(depth)}`),
      content.queue.length ? queueTable(content.queue, snapshot) : h("p.calm", {}, "No lease is waiting.")),
    content.tenants.length > 0 && section("Tenants", null,
      h("div.grid", {}, content.tenants.map(tenantCard)),
      more(content.tenants.length, snapshot.tenants.length, "tenants")),
    section("Recent events", all("events", "All events"),
      content.events.length ? eventTable(content.events) : h("p.calm", {}, "None yet.")),
  ];
}
