// Where the user is: the view, its filters and the open detail. All of it is in the URL's hash.

export const FILTERS = ["search", "state", "provider", "label", "tenant"];
const KEYS = [...FILTERS, "period", "by", "page", "show"];

export function here() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const given = new URLSearchParams(query);
  const entries = KEYS.filter((key) => given.get(key)).map((key) => [key, given.get(key)]);
  return { view: view || "overview", ...Object.fromEntries(entries) };
}

export const queryOf = (place) =>
  new URLSearchParams(KEYS.filter((key) => place[key]).map((key) => [key, place[key]]));

export function linkTo(place) {
  const query = queryOf(place).toString();
  return `#${place.view}${query && `?${query}`}`;
}

export const linkWith = (changes) => linkTo({ ...here(), ...changes });
export const isFiltered = (place) => FILTERS.some((key) => place[key]);

/** Whether two places differ at most in their open panel. */
export const isSameList = (a, b) => linkTo({ ...a, show: null }) === linkTo({ ...b, show: null });
