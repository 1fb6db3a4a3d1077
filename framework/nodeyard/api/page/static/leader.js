// Finding the leader, when this page has come from a standby.

import { request } from "./request.js";

const isLoopback = (name) => /^(localhost|127\.[\d.]+|\[::1\])$/.test(name);

/**
 * Return the leader's machine as `host`, or null if no leader is known. `url` is null if this
 * browser cannot reach the leader. `isDirect` says that it seems to use no proxy.
 */
export async function findLeader() {
  const { leader, own_port: ownPort } = await request("GET", "page/leader", { patience: 5 }).catch(() => ({}));
  if (!leader || !/^https?:/.test(leader.url)) return null;
  const url = new URL(leader.url);
  const isReachable = !isLoopback(url.hostname) || (leader.is_here && isLoopback(location.hostname));
  // The name by which the browser reached this machine is known to work.
  if (leader.is_here && url.hostname === leader.host.toLowerCase()) url.hostname = location.hostname;
  const port = Number(location.port || (location.protocol === "https:" ? 443 : 80));
  return {
    host: leader.host,
    url: isReachable ? url.href : null,
    isDirect: port === ownPort && location.protocol === url.protocol && location.pathname === "/",
  };
}
