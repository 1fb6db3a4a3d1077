// Requests to the server. Paths are relative, so that the page also works under a proxy's prefix.

export class Problem extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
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
