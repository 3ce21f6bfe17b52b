// The list, and the reader's decisions. Only the rows in view exist, so thousands of findings stay quick.

const studies = JSON.parse($("studies").textContent);
const ROW_PX = 32;
const RANKS = { failed: 0, review: 1, declined: 2, measured: 3, skipped: 4 };
const STATUS_WORDS = { review: "⚠ Review", declined: "Declined", measured: "Measured", failed: "✕ Failed", skipped: "Skipped" };
const DECISION_WORDS = { accepted: "✓ Accepted", rejected: "✕ Rejected" };
const SAVED_COLUMNS = ["patient", "date", "study", "accession", "lesion", "label", "node", "status", "series", "image",
  "long_mm", "short_mm", "area_mm2", "width_mm", "depth_mm", "tracking_uid", "model_hash"];
const collator = new Intl.Collator(undefined, { numeric: true });

// The browser keeps a hash, the decision and its time: nothing about the patient.
const decisions = new Map();
const undo = [];
let unsaved = false;
function withStorage(action) {
  try { action(localStorage); } catch { unsaved = decisions.size > 0; }
}
withStorage((storage) => {
  for (const { id } of findings) if (storage.getItem(id)) decisions.set(id, JSON.parse(storage.getItem(id)));
});
const decisionOf = (row) => decisions.get(row.id)?.decision;

// Within a status, the widest interval for its size comes first.
const doubt = (row) => RANKS[row.status] - (row.long_mm ? 1 - 1 / (1 + (row.long_high_mm - row.long_low_mm) / row.long_mm) : 0) / 2;
const field = (title, name, width) => ({ title, width, value: (row) => row[name] });
const count = (title, name) => ({ ...field(title, name, 84), number: true });
const STATUS = { title: "Status", width: 90, value: doubt, text: (r) => STATUS_WORDS[r.status], tone: (r) => r.status };
const TABS = {
  findings: { rows: findings, columns: [
    STATUS, field("Patient", "patient", "13%"), field("Date", "date", 88), { title: "Finding", value: nameOf },
    { title: "Size, mm", width: 92, number: true, value: (f) => f.long_mm ?? f.width_mm ?? f.depth_mm,
      text: (f) => pair(f.long_mm, f.short_mm) || pair(f.width_mm, f.depth_mm, 0) },
    { ...field("Reported", "reported_long_mm", 74), number: true, text: (f) => fixed(f.reported_long_mm),
      tone: (f) => f.disagreement && "review" },
    { ...field("Change", "change_mm", 66), number: true, text: (f) => signed(f.change_mm) || f.outcome },
    { title: "Decision", width: 90, value: decisionOf, text: (f) => DECISION_WORDS[decisionOf(f)], tone: decisionOf },
  ] },
  studies: { rows: studies, columns: [
    STATUS, field("Patient", "patient", 140), field("Date", "date", 92), field("Accession", "accession", 130),
    { title: "Study", width: "20%", value: (s) => s.path.split(/[\\/]/).slice(-2).join("/") || s.study },
    count("Measured", "measured"), count("Review", "review"), count("Declined", "declined"),
    { title: "Reason", value: (s) => s.reason || s.notes }, field("Delivery", "delivery", 110),
  ] },
};
const list = { tab: TABS.findings, sort: STATUS, direction: 1, rows: [], selected: 0 };

function arrange() {
  const words = $("search").value.toLowerCase().split(/\s+/), filter = $("filter").value, current = list.rows[list.selected];
  const passes = (row) => filter === "all" || (filter === "doubtful" ? RANKS[row.status] < RANKS.measured
    : (decisionOf(row) ?? "open") === filter);
  const matches = (row) => {
    row.text ??= ["patient", "date", "study", "accession", "lesion", "label", "status", "reason"]
      .map((name) => row[name] ?? "").join(" ").toLowerCase();
    return words.every((word) => row.text.includes(word));
  };
  const compare = ([a], [b]) => (a == null || b == null ? (a == null) - (b == null)
    : list.direction * (typeof a === "number" ? a - b : collator.compare(a, b)));
  list.rows = list.tab.rows.filter((row) => passes(row) && matches(row))
    .map((row) => [list.sort.value(row), row]).sort(compare).map(([, row]) => row);
  $("head").replaceChildren(...list.tab.columns.map((column) => {
    const cell = make("th", { scope: "col", tabindex: 0, class: column.number ? "number" : "" }, column.title);
    cell.style.width = typeof column.width === "number" ? `${column.width}px` : column.width;
    if (column === list.sort) cell.setAttribute("aria-sort", list.direction > 0 ? "ascending" : "descending");
    cell.onclick = () => {
      Object.assign(list, { direction: column === list.sort ? -list.direction : 1, sort: column, rows: [] });
      arrange();
    };
    cell.onkeydown = (event) => event.key === "Enter" && cell.click();
    return cell;
  }));
  select(list.rows.indexOf(current));
}

function drawRows() {
  const first = Math.max(0, Math.min(Math.floor($("scroller").scrollTop / ROW_PX), list.rows.length) - 10);
  const shown = list.rows.slice(first, first + Math.ceil(innerHeight / ROW_PX) + 20);
  const gap = (rows) => (rows ? [make("tr", { style: `height: ${rows * ROW_PX}px`, "aria-hidden": true })] : []);
  const rows = shown.map((row, n) => make("tr", { "data-place": first + n, "aria-selected": first + n === list.selected },
    ...list.tab.columns.map((column) => {
      const text = (column.text ?? column.value)(row) ?? "";
      return make("td", { title: text, class: `${column.number ? "number" : ""} ${column.tone?.(row) ?? ""}` }, text);
    })));
  $("rows").replaceChildren(...gap(first), ...rows, ...gap(list.rows.length - first - shown.length));
}

function select(place) {
  const scroller = $("scroller");
  list.selected = Math.max(0, Math.min(list.rows.length - 1, place));
  const top = list.selected * ROW_PX, finding = list.tab === TABS.findings ? list.rows[list.selected] : undefined;
  drawRows();
  scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + 2 * ROW_PX - scroller.clientHeight));
  showFinding(finding);
  $("empty").hidden = list.rows.length > 0;
  $("accept").disabled = finding?.status === "declined" && finding.outcome !== "gone";
  $("accept").setAttribute("aria-pressed", Boolean(finding) && decisionOf(finding) === "accepted");
  $("reject").setAttribute("aria-pressed", Boolean(finding) && decisionOf(finding) === "rejected");
  Object.assign($("progress"), { max: findings.length || 1, value: decisions.size });
  $("decided").textContent = `${decisions.size} of ${findings.length} decided`;
}

function record(id, entry) {
  if (entry) decisions.set(id, entry); else decisions.delete(id);
  withStorage((storage) => (entry ? storage.setItem(id, JSON.stringify(entry)) : storage.removeItem(id)));
}

function decide(decision) {
  const { finding } = view;
  if (!finding) return;
  undo.push([finding, decisions.get(finding.id)]);
  record(finding.id, { decision, time: new Date().toISOString() });
  select(list.selected + 1);
}

function undoDecision() {
  const [finding, entry] = undo.pop() ?? [];
  if (!finding) return;
  record(finding.id, entry);
  select(list.rows.includes(finding) ? list.rows.indexOf(finding) : list.selected);
}

function saveDecisions() {
  // An apostrophe keeps a spreadsheet from running text as a formula.
  const cell = (value = "") => (typeof value === "number" ? Number(value.toFixed(2))
    : `"${value.replace(/^(?='* *[=+\-@\t\r\n])/, "'").replaceAll('"', '""')}"`);
  const rows = findings.filter(decisionOf).map((finding) => {
    const { decision, time } = decisions.get(finding.id);
    return [finding.id, decision, time, ...SAVED_COLUMNS.map((name) => finding[name])];
  });
  const lines = [["id", "decision", "decided_at", ...SAVED_COLUMNS], ...rows].map((row) => `${row.map((v) => cell(v))}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  make("a", { href, download: "decisions.csv" }).click();
  unsaved = false;
}

async function loadDecisions() {
  const known = new Set(findings.map(({ id }) => id)), text = await $("load-file").files[0].text();
  const found = [...text.matchAll(/^"?(f[0-9a-f]{20})"?[,;\t]"?(accepted|rejected)"?[,;\t]"?([^",;\t]*)/gim)]
    .filter(([, id]) => known.has(id));
  for (const [, id, decision, time] of found) {
    if (!(decisions.get(id)?.time > time)) record(id, { decision: decision.toLowerCase(), time });
  }
  $("load-file").value = "";
  arrange();
  if (!found.length) alert("That file holds no decisions about these measurements.");
}

function openTab(name, search = "") {
  for (const other of Object.keys(TABS)) $(`tab-${other}`).setAttribute("aria-pressed", other === name);
  Object.assign(list, { tab: TABS[name], sort: STATUS, direction: 1, rows: [] });
  [$("search").value, $("filter").value] = [search, "all"];
  arrange();
}

const KEYS = {
  arrowdown: () => select(list.selected + 1), arrowup: () => select(list.selected - 1),
  arrowright: () => drawViews({ column: view.column + 1 }), arrowleft: () => drawViews({ column: view.column - 1 }),
  a: () => $("accept").click(), r: () => $("reject").click(), c: () => $("calipers").click(), u: undoDecision,
  1: () => drawViews({ window: 0 }), 2: () => drawViews({ window: 1 }), 3: () => drawViews({ window: 2 }),
};
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), typing = event.target === $("search") && !/arrow(up|down)/.test(key);
  if (!KEYS[key] || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (event.target === $("search")) event.target.blur();
  if (!event.repeat || key.startsWith("arrow")) KEYS[key](); // A held key must not accept a run of findings.
});
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
addEventListener("resize", drawRows);
$("scroller").onscroll = drawRows;
$("rows").onclick = (event) => {
  const place = event.target.closest("tr").dataset.place, row = list.rows[place];
  if (row?.key && row.measured + row.review + row.declined) openTab("findings", row.study);
  else if (row) select(Number(place));
};
$("search").oninput = $("filter").onchange = arrange;
$("accept").onclick = () => decide("accepted");
$("reject").onclick = () => decide("rejected");
$("save").onclick = saveDecisions;
$("load").onclick = () => $("load-file").click();
$("load-file").onchange = loadDecisions;
for (const [name, { rows }] of Object.entries(TABS)) {
  $(`tab-${name}`).append(" ", make("small", {}, rows.length));
  $(`tab-${name}`).onclick = () => openTab(name);
}
const toReview = findings.filter((f) => f.status === "review").length, failed = studies.filter((s) => s.status === "failed").length;
$("summary").append(make("span", { class: toReview ? "review" : "" }, `${toReview} to review`),
  ...(failed ? [" · ", make("span", { class: "failed" }, `${failed} ${failed > 1 ? "studies" : "study"} failed`)] : []));
openTab(findings.length ? "findings" : "studies");
