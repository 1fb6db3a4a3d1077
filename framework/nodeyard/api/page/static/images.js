// The versions of images, and the state of each on each provider.

import { h } from "./dom.js";
import { size } from "./format.js";
import { listing } from "./listing.js";
import { age, badge, bar, dim, linked, table } from "./parts.js";

function upload(each, version) {
  const progress = `${size(each.sent)} of ${size(version.size)}`;
  const state = each.state === "ready" && !each.checked ? "unchecked" : each.state;
  return h("li.upload", { key: each.provider },
    h("span", {}, each.provider), badge(state),
    each.current && each.checked && h("strong", {}, "current"),
    each.state === "uploading" && [bar(progress, version.size, [["ours", each.sent]]), progress],
    state !== "ready" && dim(linked(each.reason)));
}

const uploads = (version) =>
  version.uploads.length
    ? h("ul.sentences", {}, version.uploads.map((each) => upload(each, version)))
    : version.reason;

const name = (version) => `${version.image}:${version.version}`;

export const images = listing({
  noun: "images",
  filters: ["provider"],
  none: ["No images", "Name one in the config, then run", "nodeyard image add NAME FILE"],
  body: (versions) => table("Images", [
    ["Version", (version) => h("strong", {}, name(version))],
    ["State", (version) => badge(version.state)],
    ["Format", (version) => version.format, "minor"],
    ["Size", (version) => size(version.size), "figure minor"],
    ["Age", (version) => age(version.created_at), "figure minor"],
    ["On providers", uploads, "prose"],
  ], versions, name),
});
