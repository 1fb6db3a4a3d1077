// Signing in, which gives this browser its own token.

import { Problem, request } from "./request.js";
import { h } from "./dom.js";
import { recall, remember } from "./storage.js";

export const token = () => recall("token");
export const forgetToken = () => remember("token", null);

/** Have the server end a browser's token. It leaves a token that the user chose to keep. */
export const endToken = (secret) => request("POST", "page/sign-out", { token: secret });

function replaceToken(secret) {
  const old = token();
  remember("token", secret);
  if (old && old !== secret) endToken(old).catch(() => {}); // it expires within a day anyway
}

const codeIn = (link) => new URLSearchParams(link.split("#")[1]).get("sign-in");

/** Return the code of a sign-in link, if the URL has one, and remove it from the address bar. */
export function takeCode() {
  const code = codeIn(location.hash);
  if (code !== null) history.replaceState(null, "", location.pathname);
  return code;
}

function checked(secret) {
  if (!/^[ -~]+$/.test(secret)) throw new Problem(401, "it has characters that no token has");
  return secret;
}

export async function signInWithCode(code) {
  replaceToken((await request("POST", "page/sign-in", { token: checked(code) })).token);
}

/** A pasted token is exchanged for a short-lived one, unless the user chose to keep it. */
export async function signInWithToken(pasted, keep) {
  const how = { token: checked(pasted.trim()) };
  if (keep) {
    await request("GET", "v1/whoami", how);
    replaceToken(how.token);
  } else {
    await signInWithCode(codeIn((await request("POST", "v1/sign-in-links", how)).path));
  }
}

export function signInForm(trouble) {
  return h("main.sign-in", { key: "sign-in" },
    h("form.card", { id: "sign-in" },
      h("h1.brand", {}, h("img", { src: "page/icon.svg", alt: "" }), "Nodeyard"),
      h("p", {}, "Open the link that ", h("code", {}, "nodeyard web"), " prints, or paste a token."),
      h("label", {}, "Token",
        h("input", { name: "token", type: "password", autocomplete: "off", required: true })),
      h("label.choice", {}, h("input", { name: "keep", type: "checkbox" }),
        "Keep the token in this browser, to stay signed in for longer than a day, and through " +
        "the server's restarts"),
      trouble && h("p.error", { key: "trouble", role: "alert" }, trouble),
      h("button.primary", {}, "Sign in")));
}
