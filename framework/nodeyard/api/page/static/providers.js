// Providers, with their health and quota.

import { pauseButton } from "./actions.js";
import { h } from "./dom.js";
import { formatFor, plural } from "./format.js";
import { badge, bar, dim, linked } from "./parts.js";
import { linkTo } from "./place.js";

const LEGEND = { ours: "used by Nodeyard", tick: "configured limit" };
const SHARES = ["ours", "leaked", "foreign"];

export const legend = () =>
  h("p.legend", {}, [...SHARES, "tick"].map((kind) =>
    h("span", {}, h("i", { class: kind }), LEGEND[kind] ?? kind)));

export const meter = (name, picture, figures, title) =>
  h("div.meter", { key: name, title }, dim(name), picture, h("span.figure", {}, figures));

function quotaMeter(resource, use, format) {
  // Foreign use counts against the provider's quota, and not against the configured limit.
  const hasQuota = use.provider_limit !== null;
  const whole = use.provider_limit ?? use.limit;
  const foreign = hasQuota ? use.foreign : 0;
  const used = use.ours + use.leaked + foreign;
  const told = [
    ...SHARES.map((kind) => `${format(use[kind])} ${LEGEND[kind] ?? kind}`),
    use.free !== null && `${format(use.free)} free`,
    hasQuota && `quota ${format(use.provider_limit)}`,
    use.limit !== null && `configured limit ${format(use.limit)}`,
  ];
  const label = `${resource}: ${told.filter(Boolean).join(", ")}`;
  if (whole === null) return meter(resource, h("span.boundless", {}, "no limit"), format(used), label);
  const tick = use.limit !== null && use.limit < whole ? use.limit : null;
  const free = h("span", { class: use.free ? "dim" : "full" }, `${format(use.free ?? 0)} free`);
  // Foreign use is drawn last, so that the capacity left under the limit shows as a gap.
  const parts = Object.entries({ ours: use.ours, leaked: use.leaked, gap: whole - used, foreign });
  const picture = bar(label, Math.max(whole, used), parts, tick);
  return meter(resource, picture, [format(use.ours), dim(" · "), free], label);
}

function troubles(provider) {
  const barred = Object.entries(provider.labels).filter(([, label]) => label.reason);
  return [
    provider.reason,
    provider.leaks > 0 && `${plural(provider.leaks, "leak")} to be cleaned up`,
    provider.strays > 0 && plural(provider.strays, "stray"),
    provider.quota_error && provider.quota_error !== provider.reason &&
      `showing the last known quota: ${provider.quota_error}`,
    // A reason that blocks the whole provider blocks each label too, so it is not repeated.
    ...(provider.reason ? [] : barred.map(([name, label]) => `${name}: ${label.reason}`)),
  ].filter(Boolean);
}

export function providerCard(provider, { caller }) {
  const meters = (quota, prefix, keep) =>
    Object.entries(quota).filter(([, use]) => keep(use)).map(([resource, use]) =>
      quotaMeter(prefix + resource, use, formatFor(resource)));
  const nodes = linkTo({ view: "nodes", provider: provider.name });
  return h("article.card", { key: provider.name, tabindex: -1, "aria-label": `Provider ${provider.name}` },
    h("header", {},
      h("h3", {}, provider.name), badge(provider.state),
      h("span.dim.grows", {}, provider.driver, provider.driver && " · ",
        h("a", { href: nodes }, plural(provider.nodes, "node"))),
      pauseButton(provider, caller)),
    h("div.meters", {},
      meters(provider.quota, "", () => true),
      Object.entries(provider.labels).map(([name, label]) =>
        meters(label.quota, `${name} `, (use) => use.limit !== null))),
    troubles(provider).map((text) => h("p.trouble", {}, linked(text))));
}
