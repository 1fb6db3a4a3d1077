// Live updates: one long poll at a time, a pause after each, and none while the tab is hidden.

import { request } from "./request.js";
import { queryOf } from "./place.js";
import { token } from "./signin.js";

const WAIT = 25;
// An upload's progress does not end a long poll, so the images view polls more often.
const WAIT_ON_IMAGES = 2;
const LONGEST_RETRY = 8;

let following = new AbortController();

export const stop = () => following.abort();

/** Call `show` with each snapshot of `place`, and `fail` with each problem, until stopped. */
export async function follow(place, { show, fail, delay = 0 }) {
  stop();
  const { signal } = (following = new AbortController());
  let mark = null;
  let retry = 0.5;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, delay * 1000));
    if (signal.aborted || document.hidden) return;
    const query = queryOf(place);
    if (mark !== null) {
      query.set("after", mark);
      query.set("wait", place.view === "images" ? WAIT_ON_IMAGES : WAIT);
    }
    const how = { token: token(), signal, patience: WAIT + 15 };
    const outcome = await request("GET", `page/api/${place.view}?${query}`, how).catch((e) => e);
    if (signal.aborted) return;
    if (outcome instanceof Error) {
      fail(outcome);
      if (outcome.status >= 400 && outcome.status < 500) return;
      [mark, delay, retry] = [null, retry, Math.min(retry * 2, LONGEST_RETRY)];
    } else {
      show(outcome);
      [mark, delay, retry] = [outcome.mark, outcome.rest, 0.5];
    }
  }
}
