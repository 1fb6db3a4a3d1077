// The frame around every view: the top bar, the connection's state, and the detail panel.

import { clusters } from "./clusters.js";
import { detailPanel } from "./detail.js";
import { h } from "./dom.js";
import { clock, number, plural } from "./format.js";
import { hosts } from "./hosts.js";
import { images } from "./images.js";
import { jobs } from "./jobs.js";
import { overview } from "./overview.js";
import { empty } from "./parts.js";
import { isSameList, linkTo } from "./place.js";
import { runners } from "./runners.js";
import { stacks } from "./stacks.js";
import { events, leases, nodes, queue } from "./tables.js";
import { theme } from "./theme.js";
import { usage } from "./usage.js";

export const VIEWS = { overview, queue, leases, nodes, jobs, stacks, clusters, images, events, hosts, runners, usage };
const NOT_FOR_TENANTS = ["clusters", "hosts"];
// The old rows stay for this long after a change of filter, so that typing does not flicker.
const OLD_ROWS_MILLISECONDS = 1000;

const titleOf = (view) => view[0].toUpperCase() + view.slice(1);
const isRefusal = (problem) => problem?.isRefusal;

export function windowTitle({ place, snapshot }) {
  const alarms = snapshot?.status.alarms.length;
  return `${alarms ? `(${plural(alarms, "alarm")}) ` : ""}${titleOf(place.view)} · Nodeyard`;
}

function tabs(place, { caller, status }) {
  const tab = (view) => {
    const count = { overview: status.alarms.length, queue: status.queue_depth }[view];
    const isAlarm = view === "overview";
    return h("a", { key: view, href: linkTo({ view }), "aria-current": view === place.view && "page" },
      titleOf(view),
      count > 0 && h("span.count", {
        class: isAlarm && "bad",
        title: isAlarm ? plural(count, "alarm") : `${number(count)} waiting`,
      }, number(count)));
  };
  const views = Object.keys(VIEWS).filter((view) => caller.sees_all || !NOT_FOR_TENANTS.includes(view));
  return h("nav.views", { "aria-label": "Views" }, views.map(tab));
}

function topBar({ place, snapshot, problem }) {
  const caller = snapshot?.caller;
  const [tone, word] = problem && !isRefusal(problem)
    ? ["bad", "reconnecting"]
    : snapshot && !problem ? ["good", "live"] : ["quiet", problem ? "stopped" : "connecting"];
  const tool = (action, text) => h("button.plain", { key: action, "data-action": action }, text);
  return h("header.top", {},
    h("span.brand", {}, h("img", { src: "page/icon.svg", alt: "" }), "Nodeyard"),
    snapshot && tabs(place, snapshot),
    h("div.tools", {},
      h("span.badge", { id: "connection", class: tone }, word),
      caller && h("span.dim", { id: "caller" },
        [...new Set([caller.name, caller.role, !caller.sees_all && caller.tenant])]
          .filter(Boolean).join(" · ")),
      tool("theme", `Theme: ${theme()}`), tool("keys", "Keys"), tool("sign-out", "Sign out")));
}

function outage({ snapshot, problem, leader }) {
  if (!problem || isRefusal(problem)) return null;
  return h("p.outage", { role: "alert" },
    h("strong", {}, `Not live: ${problem.message}.`), " Trying again.",
    snapshot && ` The page shows the state at ${clock(snapshot.now)}.`,
    leader?.url && [" ", h("a", { href: leader.url + location.hash }, "Go to the leader")]);
}

const remark = (text) =>
  text && h("p.remark", { key: "remark", role: "alert" }, h("span.grows", {}, text),
    h("button.small", { "data-action": "dismiss-remark" }, "Dismiss"));

function content({ place, movedAt, snapshot, answered, problem }) {
  if (isRefusal(problem)) {
    return empty("This cannot be shown", `${problem.message}. `,
      h("a", { href: linkTo({ view: "overview" }) }, "Go to the overview"));
  }
  if (!snapshot) return null;
  const isLate = problem || performance.now() - movedAt > OLD_ROWS_MILLISECONDS;
  if (isSameList(answered, place) || (answered.view === place.view && !isLate)) {
    return VIEWS[place.view](snapshot, place);
  }
  return [
    VIEWS[place.view]({ ...snapshot, content: null }, place),
    isLate && empty("Not loaded yet", "This appears when the server answers."),
  ];
}

export function frame(model) {
  const { place, snapshot, problem } = model;
  return [
    h("button.skip", { "data-action": "skip" }, "Skip to the content"),
    topBar(model),
    outage(model),
    remark(model.remark),
    h("div.body", { class: problem && !isRefusal(problem) && "stale" },
      h("main", { key: place.view, tabindex: -1 },
        h("h1.unseen", {}, titleOf(place.view)), content(model)),
      place.show && snapshot && !isRefusal(problem) && detailPanel(place.show, snapshot, problem)),
  ];
}
