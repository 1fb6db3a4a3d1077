// The entry point. It holds the page's state, and redraws on user input and on server answers.

import { ACTIONS } from "./actions.js";
import { dismiss } from "./dialog.js";
import { draw } from "./dom.js";
import { setClock } from "./format.js";
import { VIEWS, frame, windowTitle } from "./frame.js";
import { onKey, showKeys } from "./keys.js";
import { follow, stop } from "./live.js";
import { syncOutput } from "./output.js";
import { here, linkTo, linkWith } from "./place.js";
import { signInForm, signInWithCode, signInWithToken, signOut, takeCode, token } from "./signin.js";
import { applyTheme, nextTheme } from "./theme.js";

const TYPING_PAUSE = 0.15;
const SIGNED_OUT = "Sign in again: your token has expired or was revoked, or the server restarted.";

const app = document.getElementById("app");
const model = { place: { view: "overview" }, snapshot: null, problem: null };
let signInTrouble = null;
let opener = null;

function render() {
  const wasInside = app.contains(document.activeElement);
  document.title = token() ? windowTitle(model) : "Sign in · Nodeyard";
  draw(app, token() ? frame(model) : signInForm(signInTrouble));
  syncOutput();
  // The element that had the focus has been removed.
  if (wasInside && document.activeElement === document.body) focus("#detail", "main");
}

function focus(...selectors) {
  const found = selectors.map((selector) => document.querySelector(selector)).find(Boolean);
  found?.focus({ preventScroll: true });
}

function show(snapshot) {
  setClock(snapshot.now);
  Object.assign(model, { snapshot, problem: null });
  render();
}

function fail(problem) {
  if (problem.status === 401) return leave(SIGNED_OUT);
  model.problem = problem;
  render();
}

function forget() {
  stop();
  dismiss();
  Object.assign(model, { snapshot: null, problem: null });
}

function leave(trouble) {
  signOut();
  forget();
  signInTrouble = trouble;
  refresh();
}

function refresh(delay = 0) {
  if (!Object.hasOwn(VIEWS, here().view)) history.replaceState(null, "", linkTo({ view: "overview" }));
  const before = model.place;
  model.place = here();
  if (model.problem?.isRefusal) model.problem = null;
  render();
  if (!token()) return focus("[name=token]");
  follow(model.place, { show, fail, delay });
  if (before.view !== model.place.view || before.page !== model.place.page) scrollTo(0, 0);
  if (before.show === model.place.show) return;
  if (model.place.show) focus("#detail");
  else if (opener?.isConnected) opener.focus();
}

async function signIn(attempt, failure) {
  try {
    await attempt;
    forget();
    signInTrouble = null;
  } catch (problem) {
    signInTrouble = `${failure}: ${problem.message}.`;
  }
  refresh();
}

function arrive() {
  const code = takeCode();
  if (code === null) refresh();
  else signIn(signInWithCode(code), "That link did not sign you in");
}

const COMMANDS = {
  ...ACTIONS,
  keys: showKeys,
  skip: () => focus("main"),
  "sign-out": () => leave(null),
  theme() {
    nextTheme();
    render();
  },
};

app.addEventListener("click", ({ target }) => {
  opener = target.closest("main [data-show]") ?? opener;
  const data = target.closest("[data-action]")?.dataset;
  if (data) COMMANDS[data.action]({ ...data }, () => refresh());
});

app.addEventListener("input", ({ target }) => {
  const filter = target.dataset.filter;
  if (!filter) return;
  history.replaceState(null, "", linkWith({ [filter]: target.value, page: null }));
  refresh(filter === "search" ? TYPING_PAUSE : 0);
});

app.addEventListener("submit", (event) => {
  event.preventDefault();
  const { token: pasted, keep } = event.target.elements;
  signIn(signInWithToken(pasted.value, keep.checked), "That token did not sign you in");
});

// Another tab has signed in or out, or changed the theme.
addEventListener("storage", ({ key }) => {
  if (key !== "nodeyard.theme") forget();
  applyTheme();
  refresh();
});
addEventListener("hashchange", arrive);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) stop();
  else refresh();
  syncOutput();
});
// Redraw between the server's answers, so that ages and countdowns keep moving.
setInterval(() => model.snapshot && !document.hidden && render(), 1000);

applyTheme();
arrive();
