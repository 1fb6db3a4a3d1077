// The entry point. It holds the page's state, and redraws on user input and on server answers.

import { ACTIONS } from "./actions.js";
import { dismiss } from "./dialog.js";
import { draw } from "./dom.js";
import { setClock } from "./format.js";
import { VIEWS, frame, windowTitle } from "./frame.js";
import { onKey, showKeys } from "./keys.js";
import { findLeader } from "./leader.js";
import { follow, stop } from "./live.js";
import { syncOutput } from "./output.js";
import { here, isSameList, linkTo, linkWith } from "./place.js";
import { endToken, forgetToken, signInForm, signInWithCode, signInWithToken, takeCode, token } from "./signin.js";
import { applyTheme, nextTheme } from "./theme.js";

const TYPING_PAUSE = 0.15;
const SIGNED_OUT = "Sign in again: your token has expired or was revoked, or the server restarted.";

const app = document.getElementById("app");
const model = {
  place: { view: "overview" },
  movedAt: 0, // when the place last became another list
  snapshot: null,
  answered: null, // the place that the snapshot is of
  problem: null,
  leader: null, // where the leader is, if the server has become a standby
  remark: null,
};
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

function show(snapshot, answered) {
  setClock(snapshot.now);
  Object.assign(model, { snapshot, answered, problem: null, leader: null });
  render();
}

async function fail(problem) {
  if (problem.code === "unauthorized") return leave(SIGNED_OUT);
  model.problem = problem;
  render();
  model.leader = problem.code === "unavailable" ? await findLeader() : null;
  render();
}

function forget() {
  stop();
  dismiss();
  Object.assign(model, { snapshot: null, problem: null, remark: null });
}

function leave(trouble) {
  forgetToken();
  forget();
  signInTrouble = trouble;
  refresh();
}

async function signOut() {
  const ending = endToken(token());
  leave(null);
  try {
    await ending;
  } catch (problem) {
    if (problem.code === "unauthorized") return; // it has ended already, or is a kept token
    signInTrouble = `This browser has forgotten its token, but the server could not end it: ${problem.message}.`;
    render();
  }
}

function refresh(delay = 0) {
  if (!Object.hasOwn(VIEWS, here().view)) history.replaceState(null, "", linkTo({ view: "overview" }));
  const before = model.place;
  model.place = here();
  if (!isSameList(before, model.place)) model.movedAt = performance.now();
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
    if (token()) model.remark = `${signInTrouble} You are still signed in as before.`;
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
  "sign-out": signOut,
  "dismiss-remark"() {
    model.remark = null;
    render();
  },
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
