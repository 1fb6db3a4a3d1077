// The release, hold, cancel, pause and resume buttons: who sees them, and what they do.

import { request } from "./request.js";
import { ask, field, inform, preview } from "./dialog.js";
import { h } from "./dom.js";
import { duration, moment, plural, wanted } from "./format.js";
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
    ? `It asks for ${what}. If it has become active by now, its nodes are deleted.`
    : `It has ${plural(lease.nodes, "node")} (${what}). Those that are not held are deleted, ` +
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
  return button("Hold", "hold", node.id, { "data-held-until": node.hold?.expires_at });
}

const ending = (hold) => `until ${moment(hold.expires_at)}, ${duration(hold.ttl_seconds)} from now`;
const warning = (hold) => hold.warning && h("p.error", {}, `${hold.warning}.`);

/** The server works out when a hold would end, since only it knows the tenant's limit. */
function askToHold({ subject, heldUntil }, done) {
  const order = async (terms) => (await send("POST", ["nodes", subject, "hold"], terms)).hold;
  const length = field("For how long, from now", { name: "ttl", value: "1h", required: true });
  ask({
    title: `Hold node ${subject}`,
    body: [
      h("p", {}, "The node is kept until the hold ends, even if its lease ends first. " +
        "It is then deleted, unless its lease still has it."),
      heldUntil && h("p", {}, `It is already held until ${moment(heldUntil)}.`),
      field("Reason", { name: "reason", required: true }),
      length,
      preview(length, async (ttl) => {
        const hold = await order({ reason: "a preview", ttl, dry_run: true });
        return [h("p", {}, `It will be held ${ending(hold)}.`), warning(hold)];
      }),
    ],
    verb: "Hold node",
    async act(fields) {
      const hold = await order(fields).finally(done);
      const outcome = `Node ${subject} is held ${ending(hold)}.`;
      // A notice fades, so a warning gets a dialog that the user cannot miss.
      if (hold.warning) inform("Held, but not for the time requested", [h("p", {}, outcome), warning(hold)]);
      return outcome;
    },
  });
}

export function cancelButton(job, caller, noun = "") {
  const mayCancel = caller.role === "admin" || (caller.role === "user" && job.restricted);
  if (!mayCancel || job.ended_at) return null;
  const stop = `Its program, ${job.program}, gets SIGTERM, and SIGKILL if it still runs ten seconds later.`;
  const release = job.releases && job.lease &&
    `Unless another job keeps it, lease ${job.lease} is then released, and its nodes that are not held are deleted.`;
  return button(`Cancel ${noun}`.trim(), "cancel", job.id, {
    "data-consequence": [stop, release].filter(Boolean).join(" "),
  });
}

export function pauseButton(provider, caller) {
  if (caller.role !== "admin" || ["missing", "draining"].includes(provider.state)) return null;
  const isStopped = ["paused", "suspended"].includes(provider.state);
  const why = { "data-consequence": `It is ${provider.state}: ${provider.reason}.` };
  const made = isStopped
    ? button("Resume", "resume", provider.name, why)
    : button("Pause", "pause", provider.name);
  made.key = "pause"; // Pause and Resume share a key, so the button keeps the focus
  return made;
}

/** The handlers, by `data-action`. Each takes its button's data, and calls `done` afterwards. */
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
  hold: askToHold,
  cancel: ({ subject, consequence }, done) => ask({
    title: `Cancel job ${subject}?`,
    body: h("p", {}, consequence),
    verb: "Cancel job",
    isGrave: true,
    async act() {
      const job = await send("POST", ["jobs", subject, "cancel"]).finally(done);
      return job.ended_at ? `Job ${subject} has ended: ${job.reason}.` : `Job ${subject} is being stopped.`;
    },
  }),
  pause: ({ subject }, done) => ask({
    title: `Pause provider ${subject}`,
    body: [
      h("p", {}, "It gets no new leases or launches. Its existing nodes keep running."),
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
