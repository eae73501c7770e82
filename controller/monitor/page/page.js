"use strict";
// Shows the view that the address names, and keeps it fresh while the tab is visible.

const REFRESH_MILLISECONDS = 2000;

const [main, problem, signIn] = ["main", "#problem", "#sign-in"].map((selector) => document.querySelector(selector));
let wakeCurrent = () => {};
let current;

function askForToken() {
  signIn.querySelector(".refused").hidden = !token.get();
  token.forget();
  main.replaceChildren();
  signIn.hidden = false;
  signIn.elements.token.focus();
}

async function keepFresh(makeView) {
  let wake;
  const view = makeView(() => wake());
  current = view;
  wakeCurrent();
  wakeCurrent = () => wake();
  signIn.hidden = problem.hidden = true;
  main.replaceChildren(view.node);
  while (current === view) {
    const woken = new Promise((resolve) => (wake = resolve));
    const error = document.hidden ? undefined : await view.refresh().catch((error) => error);
    if (current !== view) return;
    if (error instanceof TokenRefused) return askForToken();
    problem.hidden = !error;
    problem.textContent = error?.message;
    setTimeout(wake, REFRESH_MILLISECONDS);
    await woken;
  }
}

function route() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (fields.has("token")) {
    // Out of the address bar, where it would be seen and copied along with a link.
    token.set(fields.get("token"));
    fields.delete("token");
    history.replaceState(null, "", `#${fields}`);
  }
  scrollTo(0, 0);
  document.title = fields.has("job") ? `Job ${fields.get("job")} · Reins` : "Reins";
  keepFresh((wake) => (fields.has("job") ? new JobView(fields.get("job"), wake) : new Overview(fields.get("before"))));
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(signIn.elements.token.value.replace(/^.*#token=/, ""));
  signIn.reset();
  route();
});
document.addEventListener("visibilitychange", () => wakeCurrent());
addEventListener("hashchange", route);
route();
