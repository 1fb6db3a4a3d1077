// Reading a job's log from the API: one long poll at a time, with a pause after each.

import { FIRST_RETRY, nextRetry, pause, request } from "./request.js";
import { token } from "./signin.js";

const WAIT = 25;
const SHORTEST_PAUSE = 0.25;
// A longer pause after a large answer keeps a noisy job from loading the server and the browser.
const BYTES_A_SECOND = 2 ** 20;

/** Fill `transcript` until the log ends or `signal` aborts. Report each answer and each problem. */
export async function followLog(job, transcript, { signal, show, fail }) {
  let [wait, delay, retry] = [0, 0, FIRST_RETRY];
  while (!signal.aborted) {
    const query = new URLSearchParams({ ...transcript.offsets, wait });
    const how = { token: token(), signal, patience: WAIT + 15 };
    const outcome = await request("GET", `v1/jobs/${encodeURIComponent(job)}/log?${query}`, how)
      .catch((problem) => problem);
    if (signal.aborted) return;
    if (outcome instanceof Error) {
      fail(outcome);
      if (outcome.isRefusal) return;
      [wait, delay, retry] = [0, Math.max(retry, outcome.retryAfter), nextRetry(retry)];
    } else {
      const { chunks, finished, kept } = outcome;
      for (const chunk of chunks) transcript.add(chunk);
      if (finished) transcript.finish();
      show({ finished, kept });
      if (finished) return;
      const size = chunks.reduce((sum, chunk) => sum + chunk.data.length, 0);
      [wait, delay, retry] = [WAIT, SHORTEST_PAUSE + size / BYTES_A_SECOND, FIRST_RETRY];
    }
    await pause(delay);
  }
}
