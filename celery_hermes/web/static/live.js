// Refreshes a page in place, and keeps the selection's buttons in step. Every page also works without this.
"use strict";

const main = document.getElementById("main");
const offline = document.getElementById("offline");
const liveSwitch = document.getElementById("live-switch");
const boxes = () => [...main.querySelectorAll("input[name=key]")];
let isPointerDown = false;

function showSelection() {
  const ticked = boxes().filter((box) => box.checked).length;
  for (const button of main.querySelectorAll("[data-needs-selection]")) button.disabled = !ticked;
  const all = document.getElementById("select-all");
  if (all) {
    all.checked = ticked > 0 && ticked === boxes().length;
    all.indeterminate = ticked > 0 && !all.checked;
  }
}

// A refresh must not take away what somebody is clicking, copying, or has ticked.
function isInUse() {
  const isSwitchedOff = liveSwitch && !liveSwitch.querySelector("input").checked;
  const hasSelection = !getSelection().isCollapsed || boxes().some((box) => box.checked);
  return document.hidden || isPointerDown || isSwitchedOff || hasSelection;
}

const focusable = () => [...main.querySelectorAll("a, button, input, select, summary, pre")];
const nameOf = (element) => element.id || element.getAttribute("href");

function replaceContent(fresh) {
  const focused = main.contains(document.activeElement) && nameOf(document.activeElement);
  const namesakes = () => focusable().filter((element) => nameOf(element) === focused);
  const place = namesakes().indexOf(document.activeElement);
  for (const old of main.querySelectorAll("details[id], [data-keep]")) {
    const twin = fresh.querySelector(`#${old.id}`);
    if (twin && old.matches("[data-keep]")) twin.replaceWith(old);
    else if (twin) twin.open = old.open;
  }
  main.replaceChildren(...fresh.childNodes);
  main.dataset.refresh = fresh.dataset.refresh;
  namesakes()[place]?.focus({ preventScroll: true });
  showSelection();
}

async function refresh() {
  const response = await fetch(main.dataset.url, { signal: AbortSignal.timeout(10000) });
  if (response.status === 401) return location.assign(main.dataset.url);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("main");
  offline.hidden = fresh !== null;
  // Where a server has several processes, only one of them knows how a change is going.
  const isOtherProcess = response.status === 404 && main.querySelector("#stop");
  if (fresh && !isOtherProcess && !isInUse()) replaceContent(fresh);
}

async function keepRefreshing() {
  while (Number(main.dataset.refresh)) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * main.dataset.refresh));
    if (!isInUse()) await refresh().catch(() => (offline.hidden = false));
  }
}

main.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") for (const box of boxes()) box.checked = target.checked;
  showSelection();
});
// Empty fields would only clutter the address.
main.addEventListener("formdata", ({ formData }) => {
  for (const name of new Set(formData.keys())) if (!formData.getAll(name).some(Boolean)) formData.delete(name);
});
addEventListener("pointerdown", () => (isPointerDown = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => (isPointerDown = false));
addEventListener("pageshow", showSelection);
if (liveSwitch) liveSwitch.hidden = false;
keepRefreshing();
