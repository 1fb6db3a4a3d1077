// Values saved in the browser. If it refuses storage, they last only until the page closes.

const fallback = new Map();

export function recall(name) {
  try {
    return localStorage.getItem(`nodeyard.${name}`) ?? fallback.get(name) ?? null;
  } catch {
    return fallback.get(name) ?? null;
  }
}

/** A value of null removes the entry. */
export function remember(name, value) {
  fallback.delete(name);
  try {
    if (value === null) localStorage.removeItem(`nodeyard.${name}`);
    else localStorage.setItem(`nodeyard.${name}`, value);
  } catch {
    fallback.set(name, value);
  }
}
