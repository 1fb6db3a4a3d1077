// Runner pools, and their runners.

import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { listing } from "./listing.js";
import { age, badge, dim, idLink, linked, more, table } from "./parts.js";

function sizing(pool) {
  return [
    pool.demand === null ? "demand unknown" : `${plural(pool.demand, "job")} waiting or running`,
    `${number(pool.size)} of at most ${plural(pool.max, "runner")}`,
    pool.label && `label ${pool.label}`,
    pool.url,
  ].filter(Boolean).join(" · ");
}

// The server passes on only http and https links.
const jobLink = (job) =>
  job?.url ? h("a", { href: job.url, target: "_blank", rel: "noreferrer" }, job.name ?? job.url) : job?.name;

const poolCard = (pool) =>
  h("article.card", { key: pool.name + pool.url, tabindex: -1, "aria-label": `Runner pool ${pool.name}` },
    h("header", {}, h("h3", {}, pool.name), badge(pool.state), dim(sizing(pool))),
    pool.reason && h("p.trouble", {}, linked(pool.reason)),
    pool.runners.length > 0 && table(`Runners of ${pool.name}`, [
      ["Runner", (runner) => idLink(runner.lease)],
      ["State", (runner) => badge(runner.state)],
      ["Age", (runner) => age(runner.created_at), "minor"],
      ["Node", (runner) => idLink(runner.node), "minor"],
      ["Repository", (runner) => runner.workflow_job?.repository],
      ["Job", (runner) => jobLink(runner.workflow_job)],
      ["Reason", (runner) => linked(runner.reason), "prose"],
    ], pool.runners, (runner) => runner.lease),
    more(pool.runners.length, pool.matching, "runners; search for one"));

export const runners = listing({
  noun: "runner pools",
  filters: [],
  none: ["No runner pools", "Nodeyard starts runners for GitHub and Gitea in the pools that the config lists under", "runners:"],
  body: (items) => h("div.pile", {}, items.map(poolCard)),
});
