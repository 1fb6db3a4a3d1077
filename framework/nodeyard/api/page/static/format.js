// Numbers and times, as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SPANS = [["d", 86400], ["h", 3600], ["m", 60]];

let skew = 0;

/** Ages are measured on the server's clock, since the browser's may be wrong. */
export function setClock(serverTime) {
  skew = Date.parse(serverTime) - Date.now();
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  let unit = 0;
  for (; bytes >= 1024 && unit < UNITS.length - 1; unit++) bytes /= 1024;
  return bytes ? `${number(Math.round(bytes * 10) / 10)} ${UNITS[unit]}` : "0";
}

function span(milliseconds) {
  const seconds = Math.max(milliseconds / 1000, 0);
  const [unit, length] = SPANS.find(([, each]) => seconds >= each * 2) ?? ["s", 1];
  return `${Math.floor(seconds / length)}${unit}`;
}

export const since = (time) => span(Date.now() + skew - Date.parse(time));
export const until = (time) => span(Date.parse(time) - Date.now() - skew);
export const moment = (time) => new Date(time).toLocaleString();

/** A duration in its two largest units, such as "1h 30m". */
export function duration(seconds) {
  let rest = Math.round(seconds);
  const parts = [];
  for (const [unit, length] of [...SPANS, ["s", 1]]) {
    const count = Math.floor(rest / length);
    rest %= length;
    if (count || parts.length) parts.push(count ? `${count}${unit}` : "");
  }
  return parts.slice(0, 2).join(" ").trim() || "0s";
}

/** The duration from `start` to `end`, or to now if there is no end yet. */
export const elapsed = (start, end) =>
  duration(Math.floor(Math.max((end ? Date.parse(end) : Date.now() + skew) - Date.parse(start), 0) / 1000));

export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} `;
  return day + date.toLocaleTimeString("en-GB");
}

export const wanted = (counts) =>
  Object.entries(counts).map(([label, count]) => `${number(count)} × ${label}`).join(", ");
