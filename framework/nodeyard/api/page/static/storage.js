// What this browser remembers. Where it refuses storage, that lasts as long as the page.

const fallback = new Map();

export function recall(name) {
  try {
    return localStorage.getItem(`nodeyard.${name}`) ?? fallback.get(name) ?? null;
  } catch {
    return fallback.get(name) ?? null;
  }
}

/** Null forgets. */
export function remember(name, value) {
  fallback.delete(name);
  try {
    if (value === null) localStorage.removeItem(`nodeyard.${name}`);
    else localStorage.setItem(`nodeyard.${name}`, value);
  } catch {
    fallback.set(name, value);
  }
}
