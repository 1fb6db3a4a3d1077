// Live updates: one long poll at a time, a pause after each, and none while the tab is hidden.

import { FIRST_RETRY, Problem, nextRetry, pause, request } from "./request.js";
import { queryOf } from "./place.js";
import { token } from "./signin.js";

const WAIT = 25;
// An upload's progress does not end a long poll, so the images view polls more often.
const WAIT_ON_IMAGES = 2;

let following = new AbortController();

export const stop = () => following.abort();

function checked(answer) {
  if (!answer.mark) throw new Problem(200, "the answer was not Nodeyard's");
  return answer;
}

/** Call `show` with each snapshot of `place`, and `fail` with each problem, until stopped. */
export async function follow(place, { show, fail, delay = 0 }) {
  stop();
  const { signal } = (following = new AbortController());
  let mark = null;
  let retry = FIRST_RETRY;
  for (;;) {
    await pause(delay);
    if (signal.aborted || document.hidden) return;
    const query = queryOf(place);
    if (mark !== null) {
      query.set("after", mark);
      query.set("wait", place.view === "images" ? WAIT_ON_IMAGES : WAIT);
    }
    const how = { token: token(), signal, patience: (mark === null ? 0 : WAIT) + 15 };
    const outcome = await request("GET", `page/api/${place.view}?${query}`, how)
      .then(checked).catch((problem) => problem);
    if (signal.aborted) return;
    if (outcome instanceof Error) {
      fail(outcome);
      // Even a refusal is retried, since a screen on a wall has nobody to reload it.
      [mark, delay, retry] = [null, Math.max(retry, outcome.retryAfter), nextRetry(retry)];
    } else {
      show(outcome, place);
      [mark, delay, retry] = [outcome.mark, outcome.rest, FIRST_RETRY];
    }
  }
}
