// The live output in a job's panel. It is drawn apart from the rest of the page, at its own pace.

import { draw, h, printable } from "./dom.js";
import { size } from "./format.js";
import { followLog } from "./log.js";
import { command, section } from "./parts.js";
import { Transcript } from "./transcript.js";

const NEAR_THE_END = 4; // pixels

/** The place in the panel that `syncOutput` fills. */
export const outputSection = (job, caller) =>
  section("Output", h("span.stderr", {}, "stderr"),
    h("div", { id: "output", "data-drawn-apart": true, "data-job": job.id, "data-role": caller.role }));

const missing = (stream, bytes) => `${size(bytes)} of ${stream}`;

function line({ key, stream, text, missing: bytes }) {
  if (bytes) return h("div.missing", { key }, `Missing before this point: ${missing(stream, bytes)}, which the server no longer keeps.`);
  return h("div", { key, class: stream }, new Text(text.split("\t").map(printable).join("\t")));
}

function earlier({ trims, missingEarlier }, job) {
  const gaps = Object.entries(missingEarlier).filter(([, bytes]) => bytes).map((gap) => missing(...gap));
  return trims > 0 && [
    "Only the end is shown. For more, run ", command(`nodeyard job logs ${job}`), ".",
    gaps.length > 0 && ` Missing earlier: ${gaps.join(" and ")}, which the server no longer keeps.`,
  ];
}

function trouble(problem, role) {
  if (!problem.isRefusal) return `The output is not live: ${problem.message}. Trying again.`;
  if (problem.status !== 403) return `The output cannot be shown: ${problem.message}.`;
  return role === "viewer"
    ? "Viewers may not read a job's output. It needs a user's or an admin's token."
    : "An admin started this job, so only admins may read its output or cancel it.";
}

function progress({ finished, kept }, hasLines) {
  if (!kept && hasLines) return "The server no longer has this job's log, so the end may be missing.";
  if (!kept) {
    return "The server has no log of this job. A job in a terminal never has one, and the log of " +
      "an ended job is kept only for a while.";
  }
  if (finished) return hasLines ? "End of the output." : "The job wrote no output.";
  return hasLines ? "Waiting for more output." : "No output yet.";
}

class Output {
  #transcript = new Transcript();
  #reading = null;
  #isOver = false;
  #isFollowing = true;
  #drawn = { trims: 0, scrollTop: 0 };

  #earlier = h("p.dim", {});
  // A screen reader would read out every line of a live region.
  #lines = h("div.lines", { role: "log", "aria-live": "off", "aria-label": "Output", tabindex: 0 });
  #status = h("p.dim.grows", {}, "Reading the log.");
  #toEnd = h("button.small", { hidden: true }, "Go to the end");

  constructor(element) {
    this.element = element;
    element.append(this.#earlier, this.#lines, h("footer", {}, this.#status, this.#toEnd));
    this.#lines.addEventListener("scroll", () => {
      const wasFollowing = this.#isFollowing;
      this.#noteScrolling();
      if (this.#isFollowing && !wasFollowing) this.#drawLines();
    });
    this.#toEnd.addEventListener("click", () => {
      this.#lines.focus();
      this.#lines.scrollTop = this.#lines.scrollHeight;
    });
  }

  start() {
    if (this.#reading || this.#isOver) return;
    this.#reading = new AbortController();
    const { job, role } = this.element.dataset;
    followLog(job, this.#transcript, {
      signal: this.#reading.signal,
      show: (log) => {
        this.#isOver = log.finished;
        this.#noteScrolling();
        this.#drawLines();
        draw(this.#status, progress(log, this.#transcript.lines.length > 0));
      },
      fail: (problem) => {
        this.#isOver = problem.isRefusal;
        draw(this.#status, trouble(problem, role));
      },
    });
  }

  stop() {
    this.#reading?.abort();
    this.#reading = null;
  }

  /** Only scrolling up ends the following. A narrower window also moves the end out of sight. */
  #noteScrolling() {
    const { scrollHeight, scrollTop, clientHeight } = this.#lines;
    if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END) this.#isFollowing = true;
    else if (scrollTop < this.#drawn.scrollTop) this.#isFollowing = false;
    this.#toEnd.hidden = this.#isFollowing;
  }

  #drawLines() {
    const { lines, trims } = this.#transcript;
    // Lines are not taken from under a reader who has scrolled up.
    if (!this.#isFollowing && trims !== this.#drawn.trims) return;
    draw(this.#earlier, earlier(this.#transcript, this.element.dataset.job));
    draw(this.#lines, lines.map(line));
    if (this.#isFollowing) this.#lines.scrollTop = this.#lines.scrollHeight;
    this.#drawn = { trims, scrollTop: this.#lines.scrollTop };
  }
}

let output = null;

/** Read a job's log for just as long as its panel is on the page and the tab is visible. */
export function syncOutput() {
  const element = document.getElementById("output");
  if (element !== output?.element) {
    output?.stop();
    output = element && new Output(element);
  }
  if (document.hidden) output?.stop();
  else output?.start();
}
