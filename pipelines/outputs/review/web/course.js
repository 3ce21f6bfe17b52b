// A patient's lesions by date.

import { $, make } from "./dom.js";
import { fixed, standingOf } from "./words.js";

const ROLES = { target: "T", "non-target": "NT", new: "New", "possibly new": "New?" };
const SIGNS = { review: "⚠ ", accepted: "✓ " };

const roleOf = (f) => f.role ?? (f.new === "yes" ? "new" : { yes: "target", no: "non-target" }[f.target]);

// What counts in a sum is a node's short axis, and any other lesion's long axis.
function cellText(f) {
  if (f.decision === "rejected") return "rejected";
  const size = fixed(f.node === "yes" ? f.short_mm : f.long_mm), state = f.state === "present" && size ? "" : f.state;
  return (SIGNS[standingOf(f)] ?? "") + (state || size || (f.outcome !== "found" && f.outcome) || "no size");
}

// `choose(key, entry)` is called for a cell, and without an entry for a date. `footer` holds further rows.
export function showCourse(studies, findings, current, choose, footer = []) {
  const lesions = Map.groupBy(findings.filter((finding) => finding.lesion), (finding) => finding.entry);
  const head = studies.map((study) => make("th", { scope: "col" }, make("button", {
    "aria-pressed": study.key === current.key, onclick: () => choose(study.key),
  }, study.date || "No date", study.visit ? make("div", {}, make("small", {}, study.visit)) : null)));
  const rows = [...lesions].map(([entry, dates]) => {
    const last = dates.at(-1), role = roleOf(last);
    const cells = studies.map(({ key }) => {
      const finding = dates.find((other) => other.key === key);
      return make("td", {}, make("button", {
        class: finding ? standingOf(finding) : "quiet", "aria-pressed": key === current.key && entry === current.entry,
        onclick: () => choose(key, entry),
      }, finding ? cellText(finding) : "–"));
    });
    const name = [role && make("span", { class: "role", title: role }, ROLES[role]), last.lesion, " ", make("small", {}, last.node === "yes" ? "node" : last.site)];
    return make("tr", {}, make("th", { scope: "row" }, ...name), ...cells);
  });
  $("course").replaceChildren(
    make("thead", {}, make("tr", {}, make("th", {}, rows.length ? "Lesions, mm" : "No lesions"), ...head)),
    make("tbody", {}, ...rows), make("tfoot", {}, ...footer));
  const scroller = $("course-scroller"), chosen = `${current.key} ${current.entry}`;
  if (scroller.dataset.chosen !== chosen) {
    [...scroller.querySelectorAll("[aria-pressed=true]")].at(-1)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  scroller.dataset.chosen = chosen;
}
