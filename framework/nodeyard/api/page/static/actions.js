// Release, hold, pause and resume: the buttons for those allowed, and what they do.

import { request } from "./request.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { plural, wanted } from "./format.js";
import { token } from "./signin.js";

const send = (method, steps, body) =>
  request(method, `v1/${steps.map(encodeURIComponent).join("/")}`, { token: token(), body });

function button(verb, action, subject, more = {}) {
  const data = { "data-action": action, "data-subject": subject, ...more };
  return h("button.small", { key: action, "aria-label": `${verb} ${subject}`, ...data }, verb);
}

function consequence(lease) {
  if (lease.holder) {
    return `It serves ${lease.holder}. Its node is deleted with all that runs on it, ` +
      "and may be replaced.";
  }
  const what = `${wanted(lease.requested)} for tenant ${lease.tenant}`;
  return lease.state === "pending"
    ? `It asks for ${what}. Should it become active meanwhile, its nodes are deleted.`
    : `It has ${plural(lease.nodes, "node")} (${what}). All that are not held are deleted, ` +
      "with whatever runs on them. This cannot be undone.";
}

export function releaseButton(lease, caller, noun = "") {
  if (caller.role === "viewer" || lease.ended_at) return null;
  const verb = lease.state === "pending" ? "Cancel" : "Release";
  return button(`${verb} ${noun}`.trim(), "release", lease.id, {
    "data-verb": verb,
    "data-consequence": consequence(lease),
  });
}

export function holdButton(node, caller) {
  if (caller.role === "viewer" || ["launching", "deleting"].includes(node.state)) return null;
  return button("Hold", "hold", node.id);
}

export function pauseButton(provider, caller) {
  if (caller.role !== "admin" || ["missing", "draining"].includes(provider.state)) return null;
  const isStopped = ["paused", "suspended"].includes(provider.state);
  const why = { "data-consequence": `It is ${provider.state}: ${provider.reason}.` };
  const made = isStopped
    ? button("Resume", "resume", provider.name, why)
    : button("Pause", "pause", provider.name);
  made.key = "pause"; // one becomes the other, and keeps the focus
  return made;
}

/** By `data-action`. Each takes its button's data, and `done` to call after the change. */
export const ACTIONS = {
  release: ({ subject, verb, consequence }, done) => ask({
    title: `${verb} lease ${subject}?`,
    body: h("p", {}, consequence),
    verb: `${verb} lease`,
    isGrave: true,
    async act() {
      const lease = await send("DELETE", ["leases", subject]).finally(done);
      return `Lease ${subject} is ${lease.state}.`;
    },
  }),
  hold: ({ subject }, done) => ask({
    title: `Hold node ${subject}`,
    body: [
      h("p", {}, "It is kept for this long, past the end of its lease, and then deleted."),
      field("Reason", { name: "reason", required: true }),
      field("For how long", { name: "ttl", value: "1h", required: true }),
    ],
    verb: "Hold node",
    async act(fields) {
      await send("POST", ["nodes", subject, "hold"], fields).finally(done);
      return `Node ${subject} is held.`;
    },
  }),
  pause: ({ subject }, done) => ask({
    title: `Pause provider ${subject}`,
    body: [
      h("p", {}, "It gets no new leases or launches. Its nodes live on."),
      field("Reason (optional)", { name: "reason" }),
    ],
    verb: "Pause provider",
    async act({ reason }) {
      await send("POST", ["providers", subject, "pause"], reason ? { reason } : {}).finally(done);
      return `Provider ${subject} is paused.`;
    },
  }),
  resume: ({ subject, consequence }, done) => ask({
    title: `Resume provider ${subject}?`,
    body: h("p", {}, consequence),
    verb: "Resume provider",
    async act() {
      await send("POST", ["providers", subject, "resume"]).finally(done);
      return `Provider ${subject} is resumed.`;
    },
  }),
};
