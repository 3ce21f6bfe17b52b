// The two screens, the queue, the verdicts and the keys. Each page gives `start` a host, which has:
//   list(), open(key, entry), neighbours() -> the findings of the study on the screen,
//   decide(finding, "accepted" | "rejected" | null) -> whether it was done, undo(), and keys -> ids of buttons.

import { $, notice, press } from "./dom.js";
import { MOVING_KEYS, chooseTool, earlier, later, stage, views } from "./stage.js";
import { standingOf } from "./words.js";
import { currentTab, listKey, showTab, worklist } from "./worklist.js";

// Nobody has read a finding sooner than this, so a verdict that early was meant for the one before.
const SETTLE_MS = 400;
const BUTTON_KEYS = {
  a: "accept", r: "reject", u: "undo", c: "marks", f: "fit", e: "compare", k: "link", l: "back", p: "tool-pan", z: "tool-zoom",
  arrowleft: "previous", arrowright: "next", "?": "help",
};

// What is on the screen. `finding` is missing for a lesion that has no row on this date.
export const current = { key: "", entry: "", finding: null };
let host, queue = [], queued = 0, seen = "", isSettled = false, isDeciding = false, settleTimer = 0;

const hashOf = (...parts) => `#${parts.filter(Boolean).map(encodeURIComponent).join("/")}`;
const isCurrent = (row) => row.key === current.key && row.entry === current.entry;
export const isReading = () => document.body.dataset.screen === "study";

export function go(key, entry = "") {
  const hash = hashOf(key, entry);
  if (hash !== location.hash) history[isReading() ? "replaceState" : "pushState"](null, "", hash);
  return route();
}

async function route() {
  const [key, entry = ""] = location.hash.slice(1).split("/").map(decodeURIComponent);
  const isList = ["", "findings", "studies"].includes(key);
  document.body.dataset.screen = isList ? "list" : "study";
  notice("");
  if (!isList) {
    Object.assign(current, { key, entry });
    setFinding(null);
    return host.open(key, entry);
  }
  await host.list();
  showTab(key);
}

// Name another finding without moving the scan.
export function select(key, entry) {
  Object.assign(current, { key, entry });
  history.replaceState(null, "", hashOf(key, entry));
}

// Tell the shell which finding the card shows.
export function setFinding(finding) {
  const reading = finding ? [finding.key, finding.entry, finding.id].join() : "";
  current.finding = finding;
  if (reading !== seen) {
    clearTimeout(settleTimer);
    [seen, isSettled, settleTimer] = [reading, false, 0];
  }
  const [rows, at] = run();
  $("place").textContent = at < 0 ? "" : `${at + 1} of ${rows.length.toLocaleString("en")}`;
  $("previous").disabled = at <= 0;
  $("next").disabled = at + 1 >= rows.length;
  showVerdict();
}

// The findings that the arrows go through: those of the list if it was opened from there, or else the study's.
function run() {
  if (!queue.length) return [host.neighbours(), host.neighbours().findIndex(isCurrent)];
  const at = queue.findIndex(isCurrent);
  return [queue, queued = at < 0 ? queued : at];
}

function step(way) {
  const [rows, at] = run(), row = rows[at + way];
  if (row) go(row.key, row.entry);
  return Boolean(row);
}

// The clock starts once the finding's slice is on the screen.
function settle() {
  if (settleTimer || !current.finding || !views().every((view) => view.isReady)) return;
  settleTimer = setTimeout(() => {
    isSettled = true;
    showVerdict();
  }, SETTLE_MS);
}

function showVerdict() {
  const { finding } = current, isOpen = Boolean(finding) && isSettled && !isDeciding;
  const isAcceptable = finding?.status !== "declined" || finding.outcome === "gone" || finding.state || finding.decision;
  $("accept").disabled = !isOpen || !isAcceptable;
  $("reject").disabled = !isOpen;
  $("clear").disabled = !isOpen || !finding.decision;
  press("accept", finding?.decision === "accepted");
  press("reject", finding?.decision === "rejected");
}

async function decide(event, decision) {
  if (event.detail > 1) return; // The second half of a double click.
  const { finding } = current;
  isDeciding = true;
  showVerdict();
  const isDone = await host.decide(finding, decision).finally(() => { isDeciding = false; });
  showVerdict();
  if (!isDone || !decision || !isCurrent(finding) || !isReading()) return;
  if (queue.some(isCurrent)) return step(1) || notice("That was the last finding in the list.");
  const waiting = host.neighbours().find((other) => standingOf(other) === "review");
  if (waiting) go(waiting.key, waiting.entry);
}

function onKey(event) {
  const key = event.key.toLowerCase(), hasCommand = event.ctrlKey || event.metaKey;
  const isTyping = event.target.matches("input:not([type=range], [type=checkbox]), select, textarea");
  if (document.querySelector("dialog[open]") || event.altKey) return;
  if (!isReading()) return hasCommand || listKey(event);
  if (key === "escape") return isTyping ? event.target.blur() : (chooseTool(stage.usualTool), notice(""));
  const button = hasCommand ? key === "z" && "undo" : BUTTON_KEYS[key] ?? host.keys[key];
  const job = !hasCommand && (key === "j" ? () => go(current.key, current.entry) : MOVING_KEYS[key]);
  if (isTyping || !(button || job)) return;
  event.preventDefault();
  if (job) job();
  else if (!event.repeat) $(button).matches("input") ? $(button).focus() : $(button).click(); // A held key must not accept a run.
}

export function start(page) {
  host = page;
  worklist.onOpen = (row, rows) => {
    queue = row.entry ? rows : [];
    document.activeElement?.blur();
    go(row.key, row.entry);
  };
  for (const name of ["findings", "studies"]) $(`tab-${name}`).onclick = () => { location.hash = name; };
  $("back").onclick = () => { location.hash = currentTab(); };
  $("previous").onclick = () => step(-1);
  $("next").onclick = () => step(1);
  $("accept").onclick = (event) => decide(event, "accepted");
  $("reject").onclick = (event) => decide(event, "rejected");
  $("clear").onclick = (event) => decide(event, null);
  $("undo").onclick = () => host.undo();
  $("help").onclick = () => $("keys").showModal();
  for (const view of [earlier, later]) view.element.addEventListener("paint", settle);
  // A button that kept the focus would take the next Enter or space, or swallow keys while it is disabled.
  addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), true);
  addEventListener("keydown", onKey);
  addEventListener("hashchange", route);
  chooseTool(stage.usualTool);
  return route();
}
