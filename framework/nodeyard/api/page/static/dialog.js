// The page's dialog, and the notice that reports an action's result. Live updates redraw neither.

import { draw, h } from "./dom.js";

const dialog = document.getElementById("dialog");
const notice = document.getElementById("notice");
const TYPING_PAUSE = 0.15;
let fading;

export const isAsking = () => dialog.open;
export const dismiss = () => dialog.close();

function tell(text) {
  draw(notice, h("p", {}, text));
  clearTimeout(fading);
  fading = setTimeout(() => draw(notice), 6000);
}

function open(title, body, buttons) {
  const heading = h("h2", { id: "dialog-title" }, title);
  const form = h("form", { method: "dialog" }, heading, body, h("footer", {}, buttons));
  dialog.replaceChildren(form);
  dialog.showModal();
  return form;
}

export function inform(title, body) {
  open(title, body, h("button", {}, "Close"));
}

export const field = (label, attributes) =>
  h("label", {}, label, h("input", { autocomplete: "off", ...attributes }));

/** Return an element that shows `render` of a field's value, now and after each edit. */
export function preview(labelled, render) {
  const input = labelled.querySelector("input");
  const shown = h("div", { "aria-live": "polite" });
  let typing;
  async function update() {
    const value = input.value;
    const rendered = await render(value).catch((problem) => h("p.dim", {}, problem.message));
    if (input.value === value) draw(shown, rendered); // answers can come out of order
  }
  input.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(update, TYPING_PAUSE * 1000);
  });
  update();
  return shown;
}

/** Confirm, then call `act`, which returns a notice. After an error the dialog stays open. */
export function ask({ title, body, verb, isGrave = false, act }) {
  const cancel = h("button", { type: "button", autofocus: isGrave }, "Back");
  const confirm = h("button", { class: isGrave ? "grave" : "primary" }, verb);
  const error = h("p.error", { role: "alert" });
  const form = open(title, [body, error], [cancel, confirm]);
  let isActing = false;
  cancel.addEventListener("click", dismiss);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isActing) return;
    isActing = true;
    try {
      tell(await act(Object.fromEntries(new FormData(form))));
      if (form.isConnected) dismiss();
    } catch (problem) {
      const isUnknown = problem.status === 0 || problem.status >= 500;
      const text = `${isUnknown ? "It may not have been done" : "Refused"}: ${problem.message}`;
      if (form.isConnected && dialog.open) draw(error, text);
      else tell(text);
    }
    isActing = false;
  });
}
