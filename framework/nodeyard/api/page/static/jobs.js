// Jobs: their list, the body of a job's panel, and the jobs in a lease's or a node's panel.

import { cancelButton } from "./actions.js";
import { h } from "./dom.js";
import { duration, elapsed, moment } from "./format.js";
import { listing } from "./listing.js";
import { outputSection } from "./output.js";
import { age, badge, clipped, dim, facts, idLink, linked, metadataSection, more, section, table } from "./parts.js";
import { creatorColumn, creatorLine, tenantColumn } from "./tables.js";

const OUTCOMES = {
  starting: "is starting",
  cancelled: "was cancelled",
  "timed-out": "timed out",
  lost: "has no result",
  running: "is running",
};

const runTime = (job) => job.started_at && elapsed(job.started_at, job.ended_at);

/** The plain reasons of a running job and of an exit only repeat the state and the status. */
const unusualReason = ({ reason }) => !/^it (is running|exited with status \d+)$/.test(reason) && reason;

function notes(job) {
  const pairs = Object.entries(job.metadata).map(([key, value]) => `${key}=${value}`);
  return clipped([unusualReason(job), job.lease_name, ...pairs].filter(Boolean).join(" · "));
}

const jobTable = (jobs, { caller }) =>
  table("Jobs", [
    ["Job", (job) => [idLink(job.id), creatorLine(job)]],
    ["State", (job) => badge(job.state)],
    ["Status", (job) => job.status, "figure minor"],
    ["Program", (job) => clipped(job.program), "program"],
    ["Node", (job) => idLink(job.node), "minor"],
    tenantColumn(caller),
    creatorColumn,
    ["Age", (job) => age(job.created_at), "figure minor"],
    ["Duration", runTime, "figure minor"],
    ["Notes", notes, "rest minor"],
    ["", (job) => cancelButton(job, caller), "figure"],
  ], jobs);

export const jobs = listing({
  noun: "jobs",
  filters: ["provider", "label", "tenant"],
  none: ["No jobs", "Run a command on a node with", "nodeyard run LABEL -- COMMAND"],
  body: jobTable,
});

export function jobDetail(job, caller) {
  const outcome = OUTCOMES[job.state] ?? job.state;
  const reason = job.reason === `it ${outcome}` ? "" : `: ${job.reason}`;
  return [
    h("p.summary", {}, `Job ${job.id} ${outcome}`, linked(reason), "."),
    outputSection(job, caller),
    section("Details", null, facts([
      ["Program", job.program],
      ["Exit status", job.status],
      ["Node", [idLink(job.node), dim(` ${job.label} on ${job.provider}`)]],
      ["Lease", job.lease && [idLink(job.lease), job.lease_name && dim(` ${job.lease_name}`)]],
      ["Tenant", job.tenant],
      ["Started by", job.created_by],
      ["Detached", job.detached ? "yes" : "no"],
      ["Durable", job.durable ? "yes, it outlives its connection and a restart of the server" : `no, ${job.not_durable}`],
      ["Time-out", job.timeout_seconds && duration(job.timeout_seconds)],
      ["Created", moment(job.created_at)],
      ["Started", job.started_at && moment(job.started_at)],
      ["Ended", job.ended_at && moment(job.ended_at)],
      ["Duration", runTime(job)],
    ])),
    metadataSection(job.metadata),
  ];
}

export function jobsSection(shown, total) {
  const line = (job) =>
    h("li", { key: job.id }, idLink(job.id), " ", badge(job.state), " ", dim(job.program));
  return total > 0 && section("Its jobs", null,
    h("ul.sentences", {}, shown.map(line)), more(shown.length, total, "jobs"));
}
