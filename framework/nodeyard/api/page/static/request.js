// Requests to the server. Paths are relative, so that the page also works under a proxy's prefix.

export const FIRST_RETRY = 0.5;
const LONGEST_RETRY = 8;
const LONGEST_RETRY_AFTER = 300;

export const nextRetry = (seconds) => Math.min(seconds * 2, LONGEST_RETRY);
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

export class Problem extends Error {
  /** `status` is 0 if no answer came. `code` is null unless the answer was Nodeyard's own. */
  constructor(status, detail, { code = null, retryAfter = 0 } = {}) {
    super(detail);
    Object.assign(this, { status, code, retryAfter });
  }

  /** Whether asking again would get the same answer. A proxy's error says nothing of that. */
  get isRefusal() {
    return this.code !== null && this.status >= 400 && this.status < 500 && this.status !== 429;
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

export async function request(method, path, { token, body, signal, patience = 30 }) {
  const signals = [AbortSignal.timeout(patience * 1000), signal].filter(Boolean);
  let response, text;
  try {
    response = await fetch(path, {
      method,
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      body: body && JSON.stringify(body),
      signal: AbortSignal.any(signals),
    });
    text = await response.text();
  } catch {
    throw new Problem(0, "the server does not answer");
  }
  const { ok, status, headers } = response;
  const answer = parsed(text);
  if (ok && answer) return answer;
  const isOurs = /problem\+json/.test(headers.get("Content-Type")) && answer?.status === status;
  throw new Problem(status, answer?.detail ?? `the answer was HTTP ${status}`, {
    code: isOurs ? answer.code : null,
    retryAfter: Math.min(Number(headers.get("Retry-After")) || 0, LONGEST_RETRY_AFTER),
  });
}
