// The queue, leases, nodes and events.

import { holdButton, releaseButton } from "./actions.js";
import { h } from "./dom.js";
import { clock, moment, until, wanted } from "./format.js";
import { listing } from "./listing.js";
import { actor, age, badge, clipped, dim, idLink, linked, table } from "./parts.js";

const GRAVE_EVENTS = /fail|lost|timed-out|leak|stray|suspend|alarm\.raised/;

export const tenantColumn = (caller) => caller.sees_all && ["Tenant", (item) => item.tenant, "minor"];

export const creatorColumn = ["By", (item) => item.created_by, "minor"];

/** A narrow table has no room for the creator's column, so it shows the creator under the id. */
export const creatorLine = (item) => item.created_by && h("span.name.narrow.dim", {}, `by ${item.created_by}`);

const leaseLink = (lease) => [idLink(lease.id), lease.name && h("span.name", {}, lease.name), creatorLine(lease)];

export const sentences = (lines) =>
  h("ul.sentences", {}, lines.map((line) => h("li", {}, linked(line))));

function why(wait) {
  if (wait.behind) return dim("It waits for the same capacity as ", idLink(wait.behind), ", which is ahead of it.");
  return sentences(wait.details);
}

export const queueTable = (waits, { caller }) =>
  table("Queue", [
    ["Lease", leaseLink],
    ["Wants", (wait) => wanted(wait.requested)],
    tenantColumn(caller),
    creatorColumn,
    ["Priority", (wait) => wait.priority, "figure minor"],
    ["Waited", (wait) => age(wait.created_at), "figure minor"],
    ["Why it waits", why, "prose"],
    ["", (wait) => releaseButton(wait, caller), "figure"],
  ], waits);

export function expiry(lease) {
  if (lease.ended_at || lease.state === "pending") return null;
  return lease.expires_at ? `in ${until(lease.expires_at)}` : dim("never");
}

function purpose(lease) {
  const notes = Object.entries(lease.metadata).map(([key, value]) => `${key}=${value}`);
  const reason = lease.state !== "active" && lease.reason;
  return clipped([lease.holder, reason, ...(lease.holder ? [] : notes)].filter(Boolean).join(" · "));
}

const leaseTable = (leases, { caller }) =>
  table("Leases", [
    ["Lease", leaseLink],
    ["State", (lease) => badge(lease.state)],
    ["Nodes", (lease) => wanted(lease.requested), "wraps"],
    tenantColumn(caller),
    creatorColumn,
    ["Age", (lease) => age(lease.created_at), "figure minor"],
    ["Expires", expiry, "figure minor"],
    ["Notes", purpose, "rest minor"],
    ["", (lease) => releaseButton(lease, caller), "figure"],
  ], leases);

const nodeTable = (nodes, { caller }) =>
  table("Nodes", [
    ["Node", (node) => idLink(node.id)],
    ["State", (node) => [badge(node.state), node.instance_state === "stopped" && dim(" stopped")]],
    ["Label", (node) => node.label, "wraps"],
    ["Provider", (node) => [node.provider, node.host && dim(` / ${node.host}`)], "minor"],
    ["Lease", (node) => idLink(node.lease), "minor"],
    tenantColumn(caller),
    ["Age", (node) => age(node.created_at), "figure minor"],
    ["Reason", (node) => clipped(node.reason), "rest minor"],
    ["", (node) => holdButton(node, caller), "figure"],
  ], nodes);

export const eventTime = (event) =>
  h("time.dim", { datetime: event.time, title: moment(event.time) }, clock(event.time));

export const eventKind = (event) =>
  h("span.kind", { class: GRAVE_EVENTS.test(event.kind) && "bad" }, event.kind);

export const eventTable = (events) =>
  table("Events", [
    ["Time", eventTime],
    ["Event", eventKind],
    ["About", (event) => idLink(event.node ?? event.lease) ?? event.provider],
    ["Message", (event) => linked(event.message), "prose"],
    ["By", (event) => actor(event.actor)],
  ], events);

export const queue = listing({
  noun: "waiting leases",
  filters: ["label", "tenant"],
  none: ["No lease is waiting", "A lease that waits for capacity appears here, with the reason."],
  body: queueTable,
});

export const leases = listing({
  noun: "leases",
  filters: ["label", "tenant"],
  none: ["No leases", "Ask for a node with", "nodeyard lease create LABEL"],
  body: leaseTable,
});

export const nodes = listing({
  noun: "nodes",
  filters: ["provider", "label", "tenant"],
  none: ["No nodes", "They are launched for leases, stacks, clusters and warm pools."],
  body: nodeTable,
});

export const events = listing({
  noun: "events",
  filters: ["provider", "label", "tenant"],
  none: ["No events", "Every change appears here, with its reason."],
  body: eventTable,
});
