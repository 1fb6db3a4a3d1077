// Requests to the server. Paths are relative, so that the page also works under a proxy's prefix.

export const FIRST_RETRY = 0.5;
const LONGEST_RETRY = 8;

export const nextRetry = (seconds) => Math.min(seconds * 2, LONGEST_RETRY);
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

export class Problem extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Whether asking again would get the same answer. */
  get isRefusal() {
    return this.status >= 400 && this.status < 500;
  }
}

export async function request(method, path, { token, body, signal, patience = 30 }) {
  const signals = [AbortSignal.timeout(patience * 1000), signal].filter(Boolean);
  let response, text;
  try {
    response = await fetch(path, {
      method,
      headers: { Authorization: `Bearer ${token}` },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any(signals),
    });
    text = await response.text();
  } catch {
    throw new Problem(0, "the server does not answer");
  }
  const isJson = /json/.test(response.headers.get("Content-Type"));
  const answer = isJson ? JSON.parse(text) : null;
  if (response.ok && isJson) return answer;
  throw new Problem(response.status, answer?.detail ?? `the answer was HTTP ${response.status}`);
}
