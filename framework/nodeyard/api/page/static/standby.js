// The page of a standby. It goes to the leader, or waits until this address leads.

import { draw, h } from "./dom.js";
import { findLeader } from "./leader.js";
import { pause, request } from "./request.js";
import { applyTheme } from "./theme.js";

function advice(leader) {
  if (!leader) return "No server leads at the moment.";
  if (!leader.url) return `The leader runs on ${leader.host}, and listens only on that machine's loopback address.`;
  return ["The leader is at ", h("a", { href: leader.url + location.hash }, leader.url), "."];
}

applyTheme();
for (;; await pause(1)) {
  if (await request("GET", "healthz", { patience: 5 }).catch(() => false)) {
    location.reload();
    break;
  }
  const leader = await findLeader();
  // Behind a proxy, the leader's own address may be out of reach, so it is only offered.
  if (leader?.url && leader.isDirect) {
    location.replace(leader.url + location.hash);
    break;
  }
  draw(document.getElementById("advice"), advice(leader), " This page keeps trying.");
}
