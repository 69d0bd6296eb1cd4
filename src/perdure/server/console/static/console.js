// Live updates, forms in dialogs, and keys. The server renders everything that is shown.
"use strict";

const REFRESH_MS = 3000;
const PATIENCE_MS = 10000;
const TOAST_MS = 6000;
// Rows stay where they are for this long after the pointer moves over them.
const AIM_MS = 1200;

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Make the page like a fresh copy of itself, touching only what differs.

function isInUse(node) {
  const selection = getSelection();
  return (
    (!selection.isCollapsed && selection.containsNode(node, true)) ||
    node.matches?.("dialog[open], :has(dialog[open])")
  );
}

function isAlike(old, fresh) {
  return old.nodeName === fresh.nodeName && old.getAttribute?.("id") === fresh.getAttribute?.("id");
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !isInUse(old)) old.data = fresh.data;
    return;
  }
  if (old.matches("[data-own], dialog[open]") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(parent, freshParent) {
  const unpaired = [...parent.childNodes];
  const pairs = [...freshParent.childNodes].map((fresh) => {
    const at = unpaired.findIndex((old) => isAlike(old, fresh));
    return [at < 0 ? null : unpaired.splice(at, 1)[0], fresh];
  });
  const isHeld = (node) => isInUse(node) || (node.nodeName === "TR" && node.matches(":focus-within"));
  for (const gone of unpaired) if (!isHeld(gone)) gone.remove();
  let next = parent.firstChild;
  for (const [old, fresh] of pairs) {
    while (unpaired.includes(next)) next = next.nextSibling;
    if (old) morph(old, fresh);
    if (old && (old === next || isInUse(old) || old.contains(document.activeElement))) {
      // Moving it would cost the reader's focus or selection, so its neighbours move instead.
      next = old.nextSibling;
    } else {
      parent.insertBefore(old ?? fresh, next);
    }
  }
}

// Refreshing.

let timer;
let turn = 0;
let paused = false;
let freshAt = new Date();
let aimedAt = -Infinity;

// A page that opened during an outage has no figures to go stale.
const isDown = () => Boolean(document.querySelector("#problem.down"));

function showState(problem) {
  root.classList.toggle("stale", Boolean(problem));
  root.classList.toggle("paused", paused);
  byId("pulse").textContent = problem ? "Stale" : paused ? "Paused" : isDown() ? "Retrying" : "Live";
  const told = problem ? `${problem} These figures are stale: they are from ${freshAt.toISOString().slice(11, 19)} UTC.` : "";
  if (byId("outage").textContent !== told) byId("outage").textContent = told;
}

function refreshIn(delay) {
  clearTimeout(timer);
  timer = setTimeout(() => paused || document.hidden || refresh(), delay);
}

async function refresh() {
  if (!document.body.hasAttribute("data-live")) return;
  const mine = ++turn;
  const began = performance.now();
  let reply, page;
  try {
    reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    page = parse(await reply.text());
  } catch {
    page = null;
  }
  if (mine !== turn) return;
  if (reply?.status === 401) return location.reload();
  if (!page?.getElementById("main") || reply.status >= 500) {
    const cause = page?.getElementById("outcome")?.textContent.trim().replace(/\.?$/, ".") ?? "";
    if (!isDown()) showState(`The engine cannot be reached. ${cause}`.trim());
  } else if (performance.now() - aimedAt > AIM_MS || freshAt < Date.now() - PATIENCE_MS) {
    morph(document.body, page.body);
    document.title = page.title;
    freshAt = new Date();
    showState();
  }
  // A page that is slow to make is asked for less often.
  refreshIn(Math.max(REFRESH_MS, Math.min(PATIENCE_MS, 5 * (performance.now() - began))));
}

// Actions. The reply is a page, whose outcome is shown in place.

let toastTimer;

async function submit(form, button) {
  const outcome = form.querySelector(".outcome");
  const body = new URLSearchParams(new FormData(form, button));
  let reply, told;
  form.ariaBusy = "true";
  outcome.replaceChildren();
  try {
    reply = await fetch(form.getAttribute("action"), { method: "POST", body });
    told = parse(await reply.text()).getElementById("outcome");
  } catch {
    told = null;
  }
  form.ariaBusy = null;
  if (reply?.status === 401) return location.reload();
  const unknown = reply?.status === 403 ? "The server refused this page's address." :
    "No answer came. The action may or may not have taken effect: check before you repeat it.";
  outcome.classList.toggle("refused", !(told && reply.ok));
  if (told && reply.ok && !told.querySelector("pre")) {
    form.reset();
    form.closest("dialog")?.close();
    byId("toast").replaceChildren(...told.childNodes);
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
  } else {
    outcome.replaceChildren(...(told?.childNodes ?? [unknown]));
  }
  aimedAt = -Infinity;
  refresh();
}

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "get") form.closest("dialog")?.close();
  if (!form.matches("[method=post]:not([data-plain])")) return;
  event.preventDefault();
  if (!form.ariaBusy) submit(form, event.submitter);
});

addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  const button = target.closest("button");
  if (button?.dataset.opens) {
    const dialog = byId(button.dataset.opens);
    dialog.querySelector(".outcome")?.replaceChildren();
    dialog.showModal();
  } else if (button?.hasAttribute("data-closes")) {
    button.closest("dialog").close();
  } else if (button?.id === "pulse") {
    paused = !paused;
    if (!root.classList.contains("stale")) showState();
    refreshIn(0);
  } else if (button?.id === "theme") {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.perdureTheme = root.dataset.theme = dark ? "light" : "dark";
  }
});

addEventListener("pointerover", ({ target }) => {
  for (const reading of document.querySelectorAll(".reading")) {
    reading.textContent = reading.closest(".chart").contains(target) ? (target.dataset.reading ?? "") : "";
  }
});

addEventListener("pointermove", ({ target }) => {
  if (target.closest?.("tbody, .steps")) aimedAt = performance.now();
});

// Keys. An element names its own in `data-key`, and `g` begins a pair.

let lastKey = "";

function stepRows(step) {
  const rows = [...document.querySelectorAll("main tr a.name, main .steps summary")];
  const row = document.activeElement.closest("tr, summary");
  const at = rows.findIndex((each) => row?.contains(each));
  rows[Math.max(0, at + step)]?.focus();
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, textarea, select, dialog")) return;
  const keys = lastKey === "g" ? `g${event.key}` : event.key;
  lastKey = keys;
  const owner = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === keys);
  if (owner?.matches("input")) owner.select(), owner.focus();
  else if (owner) owner.click();
  else if (keys === "/") location.href = `${document.querySelector("[data-key=gw]").href}#find`;
  else if (keys === "j" || keys === "k") stepRows(keys === "j" ? 1 : -1);
  else return;
  event.preventDefault();
});

addEventListener("DOMContentLoaded", () => refreshIn(REFRESH_MS));
addEventListener("visibilitychange", () => refreshIn(0));
addEventListener("online", () => refreshIn(0));

// Last, as a browser may refuse storage.
if (localStorage.perdureTheme) root.dataset.theme = localStorage.perdureTheme;
