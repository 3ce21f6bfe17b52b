// The page of `medvlm view`.

import { $, banner, notice } from "../../outputs/review/web/dom.js";
import { listen } from "../../outputs/review/web/gestures.js";
import { current, go, isReading, select, setFinding, start } from "../../outputs/review/web/shell.js";
import { earlier, later, offerWindows, redraw, stage } from "../../outputs/review/web/stage.js";
import { WINDOWS } from "../../outputs/review/web/viewport.js";
import { joined, nameOf } from "../../outputs/review/web/words.js";
import { currentTab, setRows, showTab } from "../../outputs/review/web/worklist.js";
import { deliver, get, post, unsent } from "./api.js";
import { showAnswers } from "./asking.js";
import { aim, showBearings } from "./bearings.js";
import { askName, chart, edit, findingOf, findingsOf, load, outcomeOf, studyOf, undoable } from "./chart.js";
import { showEditor, standing, withComment } from "./editor.js";
import { marks, overlay } from "./overlay.js";
import { activeView, arrange, centreOf, clear, keyOf, viewOf } from "./panes.js";
import { showResponse } from "./response.js";
import { aiming, hands } from "./tools.js";

const POLL_MS = 1000, LISTINGS_APART = 10; // While a batch writes, the list takes at most a tenth of the time.
const KEYS = {
  m: "tool-measure", i: "tool-include", x: "tool-exclude", d: "tool-calipers", w: "tool-window", b: "planes", o: "organs",
  n: "comment", q: "question", s: "sign",
};
const MEASURING = ["measure", "include", "exclude", "calipers", "link"]; // Their lesion becomes the chosen one.
let listed = {}, listAgainAt = 0, problem = "", opening = 0, opened = 0;

function show() {
  const finding = findingOf(current.key, current.entry), study = studyOf(current.key);
  showResponse();
  showEditor(finding);
  showAnswers();
  setFinding(opened === opening ? finding : null); // No verdict until its slice is on the screen.
  showBearings();
  $("asking").hidden = !study;
  $("undo").disabled = !undoable.length;
  $("notes").textContent = joined(study?.status === "failed" && study.reason, study?.notes && `About this scan: ${study.notes}`);
  for (const view of [earlier, later]) view.element.classList.toggle("active", keyOf(view) === current.key);
  redraw();
}

async function open(key, entry) {
  const own = ++opening, isNew = !studyOf(key);
  [overlay.draft, aiming.again] = [null, false];
  if (isNew) {
    clear("Loading…");
    const failure = await load(key).catch((error) => error);
    if (own !== opening) return;
    if (failure) return clear(`This study cannot be shown: ${failure.message}.`);
  }
  show();
  await arrange(key, entry);
  if (own !== opening) return;
  opened = own;
  show();
  const view = activeView(), centre = centreOf(current.finding);
  if (view.source && centre) aim(view.source.fromLps(centre));
}

async function list() {
  const status = await get("status").catch(() => null), began = performance.now();
  if (!status || (status.version === listed.version && status.listed === listed.listed)) return;
  const rows = await get("list").catch((error) => banner(error.message));
  if (!rows) return;
  listed = { version: rows.version, listed: rows.listed };
  setRows(rows.findings, rows.studies, rows.listed ? "" : "Looking for studies…");
  listAgainAt = began + LISTINGS_APART * (performance.now() - began);
}

// Keeps up with other tabs, and with a batch that writes to the same folder.
async function poll() {
  const status = await get(`status?patient=${chart.patient.key}`);
  if (status.problem !== problem) banner(status.problem && `Your edits are stored, but the tables and SRs are not up to date: ${status.problem}.`);
  problem = status.problem;
  if (!isReading()) return performance.now() > listAgainAt && list();
  const isListedNow = status.listed && !listed.listed && !listed.seen;
  listed.seen = status.listed;
  if (chart.underWay || !studyOf(current.key) || (status.patient <= chart.patient.version && !isListedNow)) return;
  const before = current.finding;
  await load(current.key);
  const after = findingOf(before?.key, before?.entry);
  if (before && after && after.version > before.version && !chart.underWay) notice(`${nameOf(after)} has just been changed elsewhere.`);
}

function decide(finding, decision) {
  const { key, entry } = finding;
  if (!decision) return edit({ action: "undo", entry, events: standing(finding, "accept", "reject") }, { key });
  return withComment((comment) => edit({ action: decision === "accepted" ? "accept" : "reject", entry, comment }, { key }));
}

// It goes to the finding first, so that nothing is undone unseen.
async function undo() {
  const { key, entry, events } = undoable.pop();
  $("undo").disabled = !undoable.length;
  if (!isReading() || key !== current.key || entry !== current.entry) await go(key, entry);
  if (await edit({ action: "undo", entry, events }, { key })) notice("Undone.");
}

async function sendUnsent() {
  for (const { name, key, body } of unsent()) {
    await go(key, body.entry);
    const reply = await outcomeOf(key, body, deliver(name, key, body));
    if (!reply) continue;
    await go(key, reply.entry);
    notice(reply.declined || "The edit that the last server did not answer is saved now.", { warning: true });
  }
}

chart.onChange = show;
chart.onEdit = (key, body, reply) => {
  if (reply.declined || !MEASURING.includes(body.action) || !viewOf(key)) return;
  aiming.again = false;
  select(key, reply.entry);
};
stage.usualTool = "measure";
stage.onMove = showBearings;
for (const view of [earlier, later]) {
  view.marks = marks;
  listen(view, hands);
}
$("compare").onclick = () => {
  stage.wantsEarlier = !stage.wantsEarlier;
  go(keyOf(later), current.entry);
};
$("import").onclick = () => $("import-file").click();
$("import-file").onchange = async () => {
  const [file] = $("import-file").files, author = await askName("Who made the decisions in that file?");
  const told = ({ added, known, skipped }) => [`Decisions added: ${added}. Already here: ${known}.`,
    ...[...Map.groupBy(Object.entries(skipped), ([, why]) => why)].map(([why, rows]) => `Left out: ${rows.length}, from line ${rows[0][0]}, as ${why}.`)].join(" ");
  if (author) banner(await post(`decisions?${new URLSearchParams({ author })}`, file, "text/csv").then(told, (error) => `Not imported: ${error.message}.`));
  $("import-file").value = "";
  await list();
  showTab(currentTab());
};
addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || !isReading() || !event.target.matches("body, button") || document.querySelector("dialog[open]")) return;
  if (!current.finding?.lines.length) select(current.key, "");
  [overlay.draft, aiming.again] = [null, false];
  show();
});
offerWindows(WINDOWS.length);
start({ list, open, neighbours: () => findingsOf(current.key), decide, undo, keys: KEYS }).then(sendUnsent);
(async () => {
  for (;;) {
    await new Promise((resume) => { setTimeout(resume, POLL_MS); });
    if (!document.hidden) await poll().catch(() => {});
  }
})();
