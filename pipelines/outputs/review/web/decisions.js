// The offline page's decisions. The browser keeps a hash, the decision and its time: nothing about the patient.
// They are read afresh each time, so that all tabs agree.

const SAVED_COLUMNS = ["patient", "date", "study", "accession", "lesion", "label", "node", "status", "series", "image",
  "long_mm", "short_mm", "area_mm2", "width_mm", "depth_mm", "tracking_uid", "model_hash"];
const unkept = new Map(); // What the browser would not store.

export const hasUnkept = () => unkept.size > 0;

export function recall(id) {
  try {
    return unkept.has(id) ? unkept.get(id) : JSON.parse(localStorage.getItem(id));
  } catch {
    return null;
  }
}

export function record(id, entry) {
  try {
    if (entry) localStorage.setItem(id, JSON.stringify(entry)); else localStorage.removeItem(id);
    unkept.delete(id);
  } catch {
    unkept.set(id, entry);
  }
}

export function toTable(findings) {
  // An apostrophe keeps a spreadsheet from running text as a formula.
  const cell = (value = "") => (typeof value === "number" ? Number(value.toFixed(2))
    : `"${value.replace(/^(?='* *[=+\-@\t\r\n])/, "'").replaceAll('"', '""')}"`);
  const rows = findings.map((finding) => [finding, recall(finding.id)]).filter(([, entry]) => entry)
    .map(([finding, { decision, time }]) => [finding.id, decision, time, ...SAVED_COLUMNS.map((name) => finding[name])]);
  return ["\ufeff", ...[["id", "decision", "decided_at", ...SAVED_COLUMNS], ...rows].map((row) => `${row.map((value) => cell(value))}\r\n`)];
}

// A spreadsheet may have saved it as UTF-16, with semicolons or tabs, and with its columns in another order.
function readRows(bytes) {
  const encoding = { 255: "utf-16le", 254: "utf-16be" }[new Uint8Array(bytes)[0]] ?? "utf-8";
  const text = new TextDecoder(encoding).decode(bytes).replace(/^\s*(sep=.\s*\n)?/i, ""), mark = text.match(/[,;\t]/)?.[0] ?? ",";
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(new RegExp(`(?: *"((?:[^"]|"")*)" *|([^${mark}\r\n]*))(${mark}|\r\n?|\n|$)`, "g"))) {
    rows.at(-1).push((quoted ?? plain).trim());
    if (end !== mark) rows.push([]);
  }
  const names = rows.shift().map((name) => name.toLowerCase());
  return rows.map((cells) => Object.fromEntries(names.map((name, n) => [name, cells[n] ?? ""])));
}

// Take in a saved table, where the later of two decisions wins. Returns how many rows met each fate.
export function fromTable(bytes, findings) {
  const known = new Set(findings.map(({ id }) => id)), counts = { added: 0, same: 0, replaced: 0, older: 0, unknown: 0, unreadable: 0 };
  for (const row of readRows(bytes).filter((row) => row.id && row.decision)) {
    const id = row.id.toLowerCase(), own = recall(id), decision = row.decision.toLowerCase().replace(/^(accept|reject)$/, "$1ed");
    const time = /^\d{4}-\d\d-\d\dT/.test(row.decided_at) ? row.decided_at : ""; // A reworded time counts as older.
    const fate = !known.has(id) ? "unknown" : !["accepted", "rejected"].includes(decision) ? "unreadable"
      : !own ? "added" : own.decision === decision ? "same" : time > own.time ? "replaced" : "older";
    counts[fate] += 1;
    if (fate === "added" || fate === "replaced") record(id, { decision, time });
  }
  return counts;
}
