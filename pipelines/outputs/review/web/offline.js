// index.html: the results with their stored pictures, and decisions that are saved as a file.

import { showCard } from "./card.js";
import { showCourse } from "./course.js";
import { fromTable, hasUnkept, recall, record, toTable } from "./decisions.js";
import { $, banner, make, notice } from "./dom.js";
import { listen } from "./gestures.js";
import { COLOURS, caliper, cross } from "./marks.js";
import { SHEET_WINDOWS, Sheet } from "./sheet.js";
import { current, go, isReading, select, setFinding, start } from "./shell.js";
import { earlier, follow, later, lineUp, offerWindows, showEarlier, stage } from "./stage.js";
import { WINDOWS } from "./viewport.js";
import { fixed, joined, nameOf, sizeOf } from "./words.js";
import { setRows } from "./worklist.js";

const MAX_TABLE_BYTES = 32 << 20;
const FATES = {
  added: "added", same: "the same as here", replaced: "replaced an older decision here", older: "left out, as the decision here is later",
  unknown: "left out, as they are not about these measurements", unreadable: "left out, as they are neither accepted nor rejected",
};
const [findings, studies] = ["findings", "studies"].map((id) => JSON.parse($(id).textContent));
const byStudy = Map.groupBy(findings, (finding) => finding.key);
const stored = new Map(findings.map((finding) => [finding, { decision: finding.decision, decided_by: finding.decided_by }]));
const undoable = [];
let isUnsaved = false;

const findingsOf = (key) => byStudy.get(key) ?? [];
const studyOf = (key) => studies.find((study) => study.key === key);
const datesOf = (study) => studies.filter((other) => other === study || (study.patient_key && other.patient_key === study.patient_key))
  .sort((a, b) => a.date.localeCompare(b.date));

function takeDecisions(changed = findings) {
  for (const finding of changed) {
    const own = recall(finding.id);
    Object.assign(finding, own ? { decision: own.decision, decided_by: null } : stored.get(finding));
  }
  $("decided").textContent = `${findings.filter((finding) => finding.decision).length} of ${findings.length} decided`;
  $("undo").disabled = !undoable.length;
  if (isReading()) showPanel(); else setRows(findings, studies);
}

function showPanel() {
  const study = studyOf(current.key), dates = study ? datesOf(study) : [];
  const finding = findingsOf(current.key).find((other) => other.entry === current.entry);
  $("who").replaceChildren(study?.patient || "No patient ID", " ", make("small", {}, study?.accession));
  showCourse(dates, dates.flatMap(({ key }) => findingsOf(key)), current, go);
  showCard(finding);
  setFinding(finding);
  $("key-image").hidden = !finding?.picture;
  if (finding?.picture) $("overview").src = $("key-image").href = finding.picture;
  $("notes").textContent = joined(!finding && study?.reason, study?.notes && `About this scan: ${study.notes}`);
}

function marksOf(view, { view: { key, calipers }, x }) {
  if (!stage.showsMarks || view.shown !== key) return [];
  if (!calipers.length) return x == null ? [] : cross(view, [0, 0], COLOURS.doubt);
  return calipers.flatMap(([x1, y1, x2, y2], n) => caliper(view, [[x1, y1], [x2, y2]], n % 2 ? COLOURS.short : COLOURS.long, {
    words: `${fixed(Math.hypot(x2 - x1, y2 - y1))} mm`, left: n % 2,
  }));
}

function showSheet(view, finding, message) {
  view.open(finding?.view ? new Sheet(finding.view) : null, message);
  view.corners.caption.textContent = finding ? `${finding.date ?? ""}\n${sizeOf(finding)}` : "";
  view.marks = () => marksOf(view, finding);
  if (finding?.view) view.set({ n: finding.view.key, window: WINDOWS[finding.view.window] });
}

function open(key, entry) {
  select(key, entry || findingsOf(key)[0]?.entry || "");
  showPanel();
  const { finding } = current, study = studyOf(key);
  const before = finding?.lesion && datesOf(study).filter(({ date }) => date && date < study.date)
    .flatMap((other) => findingsOf(other.key)).findLast((other) => other.entry === finding.entry && other.view);
  const isPaired = Boolean(before) && stage.wantsEarlier;
  const absent = !study ? "There is no such study here." : entry ? "This lesion has no row on this date." : study.reason || "Nothing was measured.";
  showEarlier(isPaired, Boolean(before));
  showSheet(later, finding, !finding ? absent : finding.picture ? "It has no slices here. See the key image." : "It has no picture. medvlm view shows the whole scan.");
  showSheet(earlier, isPaired ? before : null);
  lineUp();
  // Both have the scale at which the larger shows whole.
  const leader = later.source ? later : earlier;
  leader.set({ fieldMm: Math.max(...[earlier, later].filter((view) => view.source).map((view) => view.wholeMm), 0) });
  follow(leader);
}

async function decide(finding, decision) {
  const before = recall(finding.id);
  if (!decision && !before) {
    notice("That decision is in the results themselves. Clear it with medvlm view.", { warning: true });
    return false;
  }
  const after = decision && { decision, time: new Date().toISOString() };
  undoable.push({ finding, before, after });
  record(finding.id, after);
  isUnsaved = hasUnkept();
  takeDecisions([finding]);
  return true;
}

// It goes to the finding first, so that nothing is undone unseen.
async function undo() {
  const { finding, before, after } = undoable.pop(), isUntouched = recall(finding.id)?.time === after?.time;
  await go(finding.key, finding.entry);
  if (isUntouched) record(finding.id, before);
  takeDecisions([finding]);
  notice(isUntouched ? `Undone: the decision on ${nameOf(finding)}.` : "Not undone: it has been decided again since.", { warning: !isUntouched });
}

$("save").onclick = () => {
  const href = URL.createObjectURL(new Blob(toTable(findings), { type: "text/csv" }));
  make("a", { href, download: "decisions.csv" }).click();
  isUnsaved = false;
};
$("load").onclick = () => $("load-file").click();
$("load-file").onchange = async () => {
  const [file] = $("load-file").files;
  const counts = file.size > MAX_TABLE_BYTES ? null : fromTable(await file.arrayBuffer(), findings);
  const told = Object.entries(counts ?? {}).filter(([, count]) => count).map(([fate, count]) => `${count} ${FATES[fate]}`);
  $("load-file").value = "";
  banner(!counts ? "That file is over 32 MB." : told.length ? `Decisions in that file: ${told.join("; ")}.` : "That file holds no decisions.");
  takeDecisions();
};
$("compare").onclick = () => {
  stage.wantsEarlier = !stage.wantsEarlier;
  open(current.key, current.entry);
};
$("overview").onerror = () => { $("key-image").hidden = true; };
addEventListener("storage", () => takeDecisions());
addEventListener("beforeunload", (event) => isUnsaved && event.preventDefault());
for (const view of [earlier, later]) listen(view, { tool: () => stage.tool });
offerWindows(SHEET_WINDOWS);
takeDecisions();
start({ list: takeDecisions, open, neighbours: () => findingsOf(current.key), decide, undo, keys: {} });
