// Usage: a period's totals, charts over time, and a table by tenant, label, provider or token.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { select } from "./listing.js";
import { dim, empty, more, section, table } from "./parts.js";
import { linkWith } from "./place.js";

const PHASES = ["busy", "idle", "booting", "held", "deleting"];
const GROUPS = ["tenant", "label", "provider", "token"];
const DAY = 86400;
const TWO_PLACES = { minimumFractionDigits: 2, maximumFractionDigits: 2 };

// A short trial still shows two significant digits.
const amount = (value) => value.toLocaleString("en", value < 0.1 ? { maximumSignificantDigits: 2 } : TWO_PLACES);
const level = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const share = (value) => (value === null ? "–" : `${number(Math.round(value * 1000) / 10)}%`);
const wait = (seconds) => (seconds === null ? "–" : seconds < 10 ? `${number(seconds)}s` : duration(seconds));
const hasPrice = (figures) => figures.unpriced_node_hours < figures.node_hours;
const cost = (figures) => (hasPrice(figures) ? amount(figures.cost) : "–");

function chips(name, key, choices, chosen) {
  const chip = (choice) =>
    h("a", { key: choice, href: linkWith({ [key]: choice }), "aria-current": choice === chosen && "true" }, choice);
  return h("nav.chips", { key, "aria-label": name }, choices.map(chip));
}

function tiles(total) {
  const tile = (value, text) => h("div", {}, h("strong", {}, value), dim(text));
  return h("div.card.tiles", { key: "tiles", role: "group", "aria-label": "Totals" },
    tile(number(total.leases), "leases"),
    tile(share(total.warm_share), "warm starts"),
    tile(wait(total.wait_p50), "median wait"),
    tile(wait(total.wait_p95), "95th percentile wait"),
    tile(amount(total.node_hours), "node-hours"),
    tile(cost(total), "cost"));
}

/** Return each step of the period, with its figures if it has any. */
function steps({ since, step, steps: count, timeline }) {
  const found = new Map(timeline.map((each) => [Date.parse(each.group.day ?? each.group.hour), each]));
  return Array.from({ length: count }, (_, index) => {
    const time = new Date(Date.parse(since) + 1000 * step * index);
    const label = step === DAY
      ? time.toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" })
      : time.toISOString().slice(11, 16);
    return { label, figures: found.get(time.getTime()) };
  });
}

function charts(content) {
  const all = steps(content);
  const columns = (parts, describe) => all.map(({ label, figures }) => ({
    label,
    title: `${label}: ${figures ? describe(figures) : "no use"}`,
    parts: figures ? parts(figures) : [],
  }));
  const hours = (figures) => PHASES.map((phase) => [`phase-${phase}`, figures[`${phase}_node_hours`]]);
  const used = PHASES.filter((phase) => content.total[`${phase}_node_hours`]);
  const starts = ({ leases, unserved, warm_share: warm }) =>
    [["start-warm", leases * warm], ["start-cold", leases * (1 - warm) - unserved], ["start-none", unserved]];
  return h("div.charts", { key: "charts" },
    chart("Node-hours",
      columns(hours, (each) => used.map((phase) => `${amount(each[`${phase}_node_hours`])} ${phase}`).join(", ")),
      level, used.map((phase) => [`phase-${phase}`, phase])),
    chart("Leases",
      columns(starts, (each) => `${number(each.leases)}, of which ${share(each.warm_share)} warm`),
      number, [["start-warm", "warm"], ["start-cold", "cold"], ["start-none", "unserved"]]),
    chart("Waits",
      columns((each) => [["wait-median", each.wait_p50 ?? 0], ["wait-slow", each.wait_p95 - each.wait_p50]],
        (each) => `median ${wait(each.wait_p50)}, 95th percentile ${wait(each.wait_p95)}`),
      wait, [["wait-median", "median"], ["wait-slow", "95th percentile"]]),
    hasPrice(content.total) && chart("Cost",
      columns((each) => [["phase-busy", each.cost - each.idle_cost], ["phase-idle", each.idle_cost]],
        (each) => `${amount(each.cost)}, of which ${amount(each.idle_cost)} idle`),
      level, [["phase-busy", "not idle"], ["phase-idle", "idle"]]));
}

function groupTable({ by, groups, total }) {
  const title = (text) => text[0].toUpperCase() + text.slice(1);
  const name = ({ group }) => group[by] ?? dim(by === "tenant" ? "warm pools" : "none");
  const phase = (each) => total[`${each}_node_hours`] > 0 &&
    [title(each), (row) => amount(row[`${each}_node_hours`]), "figure minor"];
  return table(`Usage by ${by}`, [
    [title(by), name, "wraps"],
    ["Leases", (row) => number(row.leases), "figure"],
    ["Warm", (row) => share(row.warm_share), "figure"],
    ["Median wait", (row) => wait(row.wait_p50), "figure minor"],
    ["95% wait", (row) => wait(row.wait_p95), "figure minor"],
    ...PHASES.map(phase),
    ["Node-hours", (row) => amount(row.node_hours), "figure"],
    ["Core-hours", (row) => amount(row.core_hours), "figure minor"],
    ["Cost", cost, "figure"],
  ], groups, (row) => JSON.stringify(row.group));
}

export function usage({ content, tenants }, place) {
  if (!content) return null;
  const { total, by, groups } = content;
  const isPartlyPriced = hasPrice(total) && total.unpriced_node_hours > 0;
  return [
    h("div.filters", { key: "filters" },
      select("tenant", place.tenant, tenants), dim("Days and hours are in UTC."),
      chips("Period", "period", content.periods, content.period)),
    content.is_damaged && h("p.trouble", {}, "The figures are too low, because part of the store is damaged."),
    groups.length ? [
      tiles(total),
      isPartlyPriced && h("p.calm", {}, `The cost leaves out ${amount(total.unpriced_node_hours)} node-hours with no price.`),
      charts(content),
      section("Breakdown", chips("Group by", "by", GROUPS, by),
        groupTable(content), more(groups.length, content.group_count, "groups")),
    ] : empty("No use in this period", "Leases and nodes are counted here as soon as they run."),
  ];
}
