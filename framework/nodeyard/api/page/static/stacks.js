// Stacks, drawn by zone, rack and host.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { listing } from "./listing.js";
import { badge, dim, linked, more, toneOf } from "./parts.js";
import { linkWith } from "./place.js";

function grouped(members, level) {
  const groups = Map.groupBy(members, (member) => member[level] ?? "");
  return [...groups].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
}

/** A ready member has a reason only if something is amiss with it. */
function mark({ state, reason, moving_to: target, is_held: isHeld }) {
  if (target) return `→ ${target}`;
  if (state !== "ready") return isHeld ? `${state}, held` : state;
  if (isHeld) return "held";
  return reason && (reason.startsWith("its move") ? "move failed" : "warning");
}

function memberChip(member) {
  const marked = mark(member);
  const id = member.node ?? member.lease;
  const told = `${member.label}, ${member.state}${member.reason ? `: ${member.reason}` : ""}`;
  return h(id ? "a.member" : "span.member", {
    key: member.name,
    class: member.state === "ready" && marked ? "aside" : toneOf(member.state),
    tabindex: !id && -1,
    title: told,
    href: id && linkWith({ show: id }),
    "data-show": id,
  }, member.name, marked && h("small", {}, ` ${marked}`));
}

function host([name, members], troubles) {
  const trouble = Object.hasOwn(troubles, name) && troubles[name];
  return h("div.host", { key: name, role: "group", "aria-label": name ? `Host ${name}` : "No host" },
    h("h4", {}, name || "no host", trouble && h("span.full", {}, ` ${trouble}`)),
    h("div.members", {}, members.map(memberChip)));
}

function domains(members, [level, ...inner], troubles) {
  if (!level) return grouped(members, "host").map((each) => host(each, troubles));
  return grouped(members, level).map(([name, inside]) => {
    const drawn = domains(inside, inner, troubles);
    if (!name) return drawn;
    return h("div.domain", { key: `${level} ${name}`, class: level },
      h("p", {}, `${level} ${name}`), h("div.inside", {}, drawn));
  });
}

const stackCard = (stack, { caller }) =>
  h("article.card", { key: stack.name, tabindex: -1, "aria-label": `Stack ${stack.name}` },
    h("header", {}, h("h3", {}, stack.name), badge(stack.state),
      stack.warning_count > 0 && h("span.full", {}, plural(stack.warning_count, "warning")),
      dim(`${plural(stack.size, "member")} on ${stack.provider}`,
        caller.sees_all && ` · tenant ${stack.tenant}`)),
    stack.reason && h("p.trouble", {}, linked(stack.reason)),
    stack.warnings.map((text) => h("p.trouble", {}, linked(text))),
    more(stack.warnings.length, stack.warning_count, "warnings"),
    h("div.inside", {}, domains(stack.members, ["zone", "rack"], stack.host_troubles)),
    more(stack.members.length, stack.matching, "members; search for a member or a host"));

export const stacks = listing({
  noun: "stacks",
  filters: ["provider", "tenant"],
  none: ["No stacks", "To place a set of nodes and keep it repaired, run", "nodeyard stack apply FILE"],
  body: (items, snapshot) => h("div.pile", {}, items.map((stack) => stackCard(stack, snapshot))),
});
