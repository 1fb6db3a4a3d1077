// Creating elements, and updating the screen to match them. No string is ever read as markup.

const SVG = new Set(["svg", "g", "rect", "text", "title"]);
// Control characters and direction overrides could make one text look like another.
const UNSAFE = /[\u0000-\u001f\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g;

export function printable(value) {
  const escape = (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(value).replace(UNSAFE, escape);
}

const isAbsent = (value) => value === null || value === undefined || value === false;
const present = (children) => children.flat(Infinity).filter((child) => !isAbsent(child));
const toNode = (child) =>
  child instanceof Node ? child : document.createTextNode(printable(child));

/** Make an element from "tag.class.class". `key` identifies it among its siblings. */
export function h(name, { key, ...attributes }, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  attributes.class = present([classes, attributes.class]).join(" ") || null;
  for (const [attribute, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    const isTold = attribute === "title" || attribute === "aria-label";
    element.setAttribute(attribute, value === true ? "" : isTold ? printable(value) : value);
  }
  element.key = key;
  element.append(...present(children).map(toNode));
  return element;
}

/** Give `parent` these children. Matching elements are reused, to keep focus and typed text. */
export function draw(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, present(children).map(toNode));
  // An element that moves among its siblings loses the focus.
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

function identify(nodes) {
  const counts = new Map();
  return nodes.map((node) => {
    const kind = `${node.nodeName} ${node.key ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, node];
  });
}

function patchChildren(parent, children) {
  const present = new Map(identify([...parent.childNodes]));
  const wanted = new Map(identify(children));
  for (const [identity, node] of present) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, model] of wanted) {
    const node = present.get(identity) ?? model;
    if (node !== model) patch(node, model);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  // Other code draws the children of such an element.
  if (model.hasAttribute("data-drawn-apart")) return;
  const value = model.value;
  patchChildren(node, [...model.childNodes]);
  if (model.hasAttribute("data-filter") && node.value !== value) node.value = value;
}
