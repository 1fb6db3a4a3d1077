// The panel that shows the details of one lease, node or job.

import { cancelButton, holdButton, releaseButton } from "./actions.js";
import { h } from "./dom.js";
import { formatFor, moment, until, wanted } from "./format.js";
import { jobDetail, jobsSection } from "./jobs.js";
import { badge, dim, empty, facts, idLink, linked, metadataSection, more, section } from "./parts.js";
import { linkWith } from "./place.js";
import { eventKind, eventTime, expiry, sentences } from "./tables.js";

function leaseFacts(lease, nodes) {
  const line = (node) =>
    h("li", { key: node.id }, idLink(node.id), " ", badge(node.state), " ",
      dim(`${node.label} on ${node.provider}`));
  return [
    facts([
      ["Name", lease.name],
      ["Requested", wanted(lease.requested)],
      ["Tenant", lease.tenant],
      ["Made by", lease.created_by],
      ["Serves", lease.holder],
      ["Priority", lease.priority],
      ["Created", moment(lease.created_at)],
      ["Expires", expiry(lease)],
      ["Ended", lease.ended_at && moment(lease.ended_at)],
    ]),
    metadataSection(lease.metadata),
    nodes.length > 0 && section("Its nodes", null,
      h("ul.sentences", {}, nodes.map(line)), more(nodes.length, lease.nodes, "nodes")),
  ];
}

function nodeFacts(node) {
  const { address, port, user } = node.connection ?? {};
  const cost = Object.entries(node.cost).map(([resource, amount]) =>
    `${resource} ${formatFor(resource)(amount)}`);
  return facts([
    ["Label", node.label],
    ["Provider", node.provider],
    ["Variant", node.variant],
    ["Zone", node.zone],
    ["Host", node.host],
    ["Instance", node.instance_id],
    ["Instance state", node.instance_state],
    ["Image", node.image],
    ["Address", address && `${user ? `${user}@` : ""}${address}${port ? `, port ${port}` : ""}`],
    ["Lease", idLink(node.lease)],
    ["Tenant", node.tenant],
    ["Costs", cost.join(", ")],
    ["Price", node.price != null && `${node.price} an hour`],
    ["Notice", node.notice && `its provider will take it back: ${node.notice.reason}`],
    ["Hold ends", node.hold && (node.hold.unconfirmed ? "not until it is confirmed" : `in ${until(node.hold.expires_at)}`)],
    ["Created", moment(node.created_at)],
  ]);
}

const history = (events) =>
  h("ol.history", {}, events.toReversed().map((event) =>
    h("li", { key: event.id },
      h("p", {}, eventTime(event), " ", eventKind(event), event.actor && dim(` by ${event.actor}`)),
      h("p", {}, linked(event.message)))));

function body({ explanation, lease, node, nodes, job, jobs, job_count: jobCount }, { caller }) {
  if (job) return jobDetail(job, caller);
  if (!explanation) return empty("Not found", "This lease, node or job does not exist, or has been removed.");
  return [
    h("p.summary", {}, explanation.summary),
    sentences(explanation.details),
    lease && leaseFacts(lease, nodes),
    node && nodeFacts(node),
    jobsSection(jobs, jobCount),
    explanation.events.length > 0 && section("History", null, history(explanation.events)),
  ];
}

export function detailPanel(id, snapshot, problem) {
  const detail = snapshot.detail?.id === id ? snapshot.detail : null;
  const { lease, node, job } = detail ?? {};
  const subject = lease ?? node ?? job;
  return h("aside", { key: id, id: "detail", tabindex: -1, "aria-label": `Detail of ${id}` },
    h("header", {},
      h("h2.id", {}, id),
      h("span.grows", {}, subject && badge(subject.state)),
      lease && releaseButton(lease, snapshot.caller, "lease"),
      node && holdButton(node, snapshot.caller),
      job && cancelButton(job, snapshot.caller, "job"),
      h("a.button.small", { href: linkWith({ show: null }) }, "Close")),
    detail ? body(detail, snapshot) : problem && empty("Not loaded yet", "This appears when the server answers."));
}
