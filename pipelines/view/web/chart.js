// The patient on the screen, as the server last told of them, and the one way to change that.

import { $, notice } from "../../outputs/review/web/dom.js";
import { current } from "../../outputs/review/web/shell.js";
import { Refusal, deliver, get, isConnected, keep, post, stored } from "./api.js";

const NOBODY = { key: "", version: 0, studies: [], findings: [], visits: [] };

// `onChange` is called after each new state, and `onEdit(key, body, reply)` after each of this tab's edits.
export const chart = { patient: NOBODY, underWay: 0, onChange: () => {}, onEdit: () => {} };
export const undoable = [];
const ownLatest = new Map(); // By finding, this tab's last change, which its next need not have waited to see.
let reader = stored((storage) => storage.getItem("reader")) ?? "", turn = Promise.resolve();

export const studyOf = (key) => chart.patient.studies.find((study) => study.key === key);
export const visitOf = (key) => chart.patient.visits.find((visit) => visit.studies.includes(key));
export const findingsOf = (key) => chart.patient.findings.filter((finding) => finding.key === key);
export const findingOf = (key, entry) => findingsOf(key).find((finding) => finding.entry === entry);
export const lesionOf = (entry) => chart.patient.findings.findLast((finding) => finding.entry === entry && finding.lesion);
export const readerName = () => reader;

// The lesions that an earlier date has measured, and that this study says nothing of.
export function unfollowed(key) {
  const isSeen = (entry) => findingOf(key, entry)?.x != null || findingOf(key, entry)?.state;
  const earlier = chart.patient.findings.filter((f) => f.lesion && f.long_mm != null && f.date < studyOf(key).date && !isSeen(f.entry));
  return [...new Set(earlier.map(({ entry }) => entry))].map(lesionOf);
}

function take(patient, key) {
  const isMeant = patient.studies.some((study) => study.key === current.key) || key === current.key;
  if (!isMeant || (patient.key === chart.patient.key && patient.version < chart.patient.version)) return;
  const isSame = patient.stamp === chart.patient.stamp; // Drawing it anew could take a button from under a finger.
  chart.patient = patient;
  if (!isSame) chart.onChange();
}

export async function load(key) {
  if (!studyOf(key)) {
    chart.patient = NOBODY;
    chart.onChange();
  }
  take(await get(`studies/${key}/patient`), key);
}

// Resolves to whether the dialog's main button closed it.
export function confirmed(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => { dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }); });
}

export async function askName(title) {
  [$("naming-title").textContent, $("reader-name").value] = [title, reader];
  return (await confirmed($("naming-dialog"))) ? $("reader-name").value.trim() : "";
}

export function setReader(name) {
  reader = name || reader;
  stored((storage) => storage.setItem("reader", reader));
  $("reader").textContent = reader || "Your name";
}

// Send an edit, after those before it. `expect` is the version that the reader saw when they began it.
// Resolves to the server's reply, or to null once a notice has said why not.
export async function edit(change, { key = current.key, expect = chart.patient.version } = {}) {
  if (!isConnected()) return notice("Nothing can be changed while the server is not answering.", { warning: true }) ?? null;
  if (!reader) setReader(await askName("Who is reading? Each edit is recorded under this name."));
  if (!reader) return null;
  const body = { ...change, author: reader, expect }, finding = `${key} ${change.entry}`;
  const name = change.action === "sign" ? null : keep(key, body); // A signature is never made later, unattended.
  const send = () => {
    body.expect = Math.max(expect, (change.entry && ownLatest.get(finding)) || 0);
    return name ? deliver(name, key, body) : post(`studies/${key}/edits`, body);
  };
  return (turn = outcomeOf(key, body, turn.then(send), finding));
}

export async function outcomeOf(key, body, sending, finding = "") {
  document.body.classList.toggle("busy", ++chart.underWay > 0);
  $("saved").textContent = "Saving…";
  try {
    const reply = await sending;
    if (reply.events.length && body.action !== "comment") ownLatest.set(finding, Math.max(...reply.events));
    if (reply.events.length && !["undo", "sign"].includes(body.action)) undoable.push({ key, entry: reply.entry, events: reply.events });
    chart.onEdit(key, body, reply);
    take(reply.patient);
    $("saved").textContent = reply.events.length ? "Saved" : "";
    return reply;
  } catch (error) {
    $("saved").textContent = "";
    if (error instanceof Refusal && studyOf(key)) await load(key).catch(() => {});
    notice(error.message, { warning: true });
    return null;
  } finally {
    document.body.classList.toggle("busy", --chart.underWay > 0);
  }
}

$("reader").onclick = async () => setReader(await askName("Who is reading?"));
setReader("");
