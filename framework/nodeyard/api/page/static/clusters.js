// Clusters, and their hosts.

import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { listing } from "./listing.js";
import { badge, dim, idLink, linked, more, table } from "./parts.js";

function sizing(cluster) {
  if (cluster.size === null) return `managed by ${cluster.manager} · advice only`;
  const bounds = [cluster.min_size, cluster.max_size].map(number);
  return [
    `${number(cluster.workers)} of ${plural(cluster.size, "worker")}`,
    `label ${cluster.label}`,
    `${cluster.autoscale ? "autoscales" : "may be"} from ${bounds.join(" to ")}`,
    `managed by ${cluster.manager}`,
    cluster.shortfall > 0 && `${number(cluster.shortfall)} surplus, but still busy`,
  ].filter(Boolean).join(" · ");
}

const clusterCard = (cluster) =>
  h("article.card", { key: cluster.name, tabindex: -1, "aria-label": `Cluster ${cluster.name}` },
    h("header", {}, h("h3", {}, cluster.name), badge(cluster.state), dim(sizing(cluster))),
    cluster.reason && h("p.trouble", {}, linked(cluster.reason)),
    cluster.hosts.length > 0 && table(`Hosts of ${cluster.name}`, [
      ["Host", (host) => host.name ?? dim("none yet")],
      ["State", (host) => badge(host.state)],
      ["Node", (host) => idLink(host.node ?? host.lease)],
      ["Workloads", (host) => host.workloads, "figure minor"],
      ["Reason", (host) => linked(host.reason), "prose"],
    ], cluster.hosts, (host) => host.lease ?? host.id),
    more(cluster.hosts.length, cluster.matching, "hosts; search for one"));

export const clusters = listing({
  noun: "clusters",
  filters: [],
  none: ["No clusters", "Nodeyard resizes the clusters that the config lists under", "clusters:"],
  body: (items) => h("div.pile", {}, items.map(clusterCard)),
});
