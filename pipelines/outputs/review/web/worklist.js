// The list of findings and the list of studies. One page of rows exists at a time, so thousands stay quick.

import { $, clamp, make, press } from "./dom.js";
import { STATUS_WORDS, fileOf, fixed, nameOf, plural, signed, sizeOf, standingOf } from "./words.js";

const PAGE_ROWS = 100;
const RANKS = ["failed", "review", "unread", "declined", "measured", "skipped", "accepted", "rejected", "signed"];
const collator = new Intl.Collator(undefined, { numeric: true });

// Within a rank, the greatest risk comes first; without one, the widest interval for its size.
const spread = (row) => (row.long_mm ? 1 - 1 / (1 + (row.long_high_mm - row.long_low_mm) / row.long_mm) : 0);
const status = (standing) => ({
  title: "Status", kind: "short", tone: standing, text: (row) => STATUS_WORDS[standing(row)],
  value: (row) => RANKS.indexOf(standing(row)) - (row.risk ?? spread(row)) / 2,
});
const field = (title, name, kind) => ({ title, kind, text: (row) => row[name] });
const number = (title, value, text, kind = "") => ({ title, kind: `number ${kind}`, value, text });
const studyStanding = (study) => (study.signed_by ? "signed" : waiting.has(study.key) ? "review"
  : study.status === "review" ? "measured" : study.status);

const TABS = {
  findings: {
    rows: [],
    columns: [
      status(standingOf), { title: "Patient", kind: "name", text: (f) => f.patient ?? fileOf({ path: f.study }) },
      field("Date", "date", "short"), field("Accession", "accession", "optional"), { title: "Finding", kind: "name", text: nameOf },
      number("Size", (f) => f.long_mm ?? f.diameter_mm ?? f.width_mm, sizeOf),
      { ...number("Reported", (f) => f.reported_long_mm, (f) => fixed(f.reported_long_mm), "optional"), tone: (f) => f.disagreement && "review" },
      number("Change", (f) => f.change_mm, (f) => signed(f.change_mm) || f.outcome, "optional"),
      field("Reason", "reason", "reason"),
    ],
    filters: {
      All: () => true, "To review": (f) => standingOf(f) === "review", Doubtful: (f) => ["review", "declined"].includes(standingOf(f)),
      Lesions: (f) => f.lesion, Undecided: (f) => !f.decision, Accepted: (f) => f.decision === "accepted", Rejected: (f) => f.decision === "rejected",
    },
  },
  studies: {
    rows: [],
    columns: [
      status(studyStanding), field("Patient", "patient", "name"), field("Date", "date", "short"),
      field("Accession", "accession", "optional"), { title: "Study", kind: "name", text: fileOf },
      number("Findings", (s) => s.measured + s.review + s.declined, (s) => s.measured + s.review + s.declined || "", "optional"),
      { title: "Reason or note", kind: "reason", text: (s) => [s.reason || s.notes, s.signed_by && `signed by ${s.signed_by}`, s.delivery].filter(Boolean).join("; ") },
    ],
    filters: {
      All: () => true, "To review": (s) => studyStanding(s) === "review", Failed: (s) => s.status === "failed",
      "Not signed": (s) => !s.signed_by, Signed: (s) => s.signed_by,
    },
  },
};
for (const tab of Object.values(TABS)) Object.assign(tab, { sort: tab.columns[0], direction: 1, search: "", filter: "All", page: 0 });

let tab = TABS.findings, shown = [], waiting = new Set(), texts = new WeakMap(), emptyText = "";

// `onOpen(row, rows)` gets the row that was chosen, and all that passed the filter, in order.
export const worklist = { onOpen: null };

export function setRows(findings, studies, note = "") {
  [TABS.findings.rows, TABS.studies.rows, texts, emptyText] = [findings, studies, new WeakMap(), note];
  const doubtful = findings.filter((finding) => standingOf(finding) === "review");
  const failed = studies.filter((study) => study.status === "failed").length;
  waiting = new Set(doubtful.map((finding) => finding.key));
  $("tab-findings").textContent = `Findings ${findings.length.toLocaleString("en")}`;
  $("tab-studies").textContent = `Studies ${studies.length.toLocaleString("en")}`;
  $("summary").replaceChildren(
    make("span", { class: doubtful.length ? "review" : "quiet" }, `${doubtful.length || "Nothing"} to review`),
    make("span", { class: "failed" }, failed ? ` · ${plural(failed, "study", "studies")} failed` : ""),
    make("span", { class: "quiet" }, note && ` · ${note}`));
  arrange();
}

export function showTab(name) {
  tab = TABS[name] ?? (TABS.findings.rows.length ? TABS.findings : TABS.studies);
  for (const other of Object.keys(TABS)) press(`tab-${other}`, TABS[other] === tab);
  $("filter").replaceChildren(...Object.keys(tab.filters).map((label) => make("option", {}, label)));
  [$("search").value, $("filter").value] = [tab.search, tab.filter];
  arrange();
}

export const currentTab = () => Object.keys(TABS).find((name) => TABS[name] === tab);

function arrange() {
  const words = tab.search.toLowerCase().split(/\s+/).filter(Boolean), value = tab.sort.value ?? tab.sort.text;
  const matches = (row) => {
    if (!texts.has(row)) texts.set(row, tab.columns.map((column) => column.text(row) ?? "").join(" ").toLowerCase());
    return words.every((word) => texts.get(row).includes(word));
  };
  const compare = ([a], [b]) => (a == null || b == null ? (a == null) - (b == null)
    : tab.direction * (typeof a === "number" ? a - b : collator.compare(a, b)));
  shown = tab.rows.filter((row) => tab.filters[tab.filter](row) && (!words.length || matches(row)))
    .map((row) => [value(row), row]).sort(compare).map(([, row]) => row);
  const focused = [...$("head").children].indexOf(document.activeElement);
  $("head").replaceChildren(...tab.columns.map((column) => make("th", {
    scope: "col", tabindex: 0, class: column.kind,
    "aria-sort": column === tab.sort ? (tab.direction > 0 ? "ascending" : "descending") : null,
    onclick: () => change({ direction: column === tab.sort ? -tab.direction : 1, sort: column }),
  }, column.title)));
  $("head").children[focused]?.focus();
  drawPage();
}

function change(settings) {
  Object.assign(tab, settings, { page: 0 });
  $("scroller").scrollTop = 0;
  arrange();
}

function drawPage() {
  tab.page = clamp(tab.page, 0, Math.ceil(shown.length / PAGE_ROWS) - 1);
  const first = tab.page * PAGE_ROWS, rows = shown.slice(first, first + PAGE_ROWS);
  const focused = [...$("rows").children].indexOf(document.activeElement);
  $("rows").replaceChildren(...rows.map((row) => make("tr", { tabindex: -1, onclick: () => worklist.onOpen(row, shown) },
    ...tab.columns.map((column) => make("td", { class: `${column.kind} ${column.tone?.(row) ?? ""}` }, column.text(row))))));
  $("rows").children[focused]?.focus();
  $("range").textContent = rows.length ? `${first + 1} to ${first + rows.length} of ${shown.length.toLocaleString("en")}` : "";
  $("page-back").disabled = !first;
  $("page-on").disabled = first + rows.length >= shown.length;
  $("empty").hidden = rows.length > 0;
  $("empty").textContent = tab.rows.length ? "Nothing matches." : emptyText || `There are no ${currentTab()} yet.`;
}

function turnPage(step) {
  tab.page += step;
  drawPage();
  $("scroller").scrollTop = 0;
}

// Up and down go from row to row, and Enter opens the one in focus, or else the first.
export function listKey(event) {
  const rows = [...$("rows").children], at = rows.indexOf(event.target), step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.target === $("filter")) return;
  if (step) rows[clamp(at + step, 0, rows.length - 1)]?.focus();
  else if (event.key === "Enter" && !event.target.matches("button")) (event.target.matches("th") ? event.target : rows[Math.max(at, 0)])?.click();
  else if (event.key === "/" && event.target !== $("search")) $("search").focus();
  else return;
  event.preventDefault();
}

$("search").oninput = () => change({ search: $("search").value });
$("filter").onchange = () => change({ filter: $("filter").value });
$("page-back").onclick = () => turnPage(-1);
$("page-on").onclick = () => turnPage(1);
