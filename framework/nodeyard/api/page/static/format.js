// Numbers and times, as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SPANS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
// The resources that are counted in bytes. A test keeps this equal to the server's pattern.
const SIZED = /^(.*[./])?(memory|disk|storage|hugepages-.*)$/;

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

export const formatFor = (resource) => (SIZED.test(resource) ? size : number);

/** Seconds matter only in the first minutes, and would keep a long list ticking. */
function span(milliseconds) {
  const seconds = Math.max(milliseconds / 1000, 0);
  return duration(seconds < 120 ? seconds : Math.round(seconds / 60) * 60);
}

export const since = (time) => span(Date.now() + skew - Date.parse(time));
export const until = (time) => span(Date.parse(time) - Date.now() - skew);
export const moment = (time) => new Date(time).toLocaleString();

/** A duration rounded to its two largest units, such as "1h 30m". */
export function duration(seconds) {
  const largest = SPANS.findIndex(([, length]) => seconds >= length);
  const [, step] = SPANS[largest < 0 ? SPANS.length : largest + 1] ?? SPANS.at(-1);
  let rest = Math.round(seconds / step) * step;
  const parts = [];
  for (const [unit, length] of SPANS) {
    const count = Math.floor(rest / length);
    rest %= length;
    if (count || parts.length) parts.push(count ? `${count}${unit}` : "");
  }
  return parts.slice(0, 2).join(" ").trim() || "0s";
}

/** The duration from `start` to `end`, or to now if there is no end yet. */
export const elapsed = (start, end) =>
  duration(Math.max((end ? Date.parse(end) : Date.now() + skew) - Date.parse(start), 0) / 1000);

export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} `;
  return day + date.toLocaleTimeString("en-GB");
}

export const wanted = (counts) =>
  Object.entries(counts).map(([label, count]) => `${number(count)} × ${label}`).join(", ");
