// The sums and responses under the lesions, their plot, and signing.

import { showCourse } from "../../outputs/review/web/course.js";
import { $, make, notice } from "../../outputs/review/web/dom.js";
import { current, go } from "../../outputs/review/web/shell.js";
import { fixed, joined, nameOf, plural, signed } from "../../outputs/review/web/words.js";
import { post, site } from "./api.js";
import { chart, confirmed, edit, findingsOf, load, readerName, setReader, studyOf, undoable, unfollowed, visitOf } from "./chart.js";

const PLOT = { width: 176, height: 70, left: 24, right: 22, top: 7, bottom: 7 };
const RESPONSES = { CR: "complete response", PR: "partial response", SD: "stable disease", PD: "progressive disease", NE: "not evaluable" };

const percent = (mm, of) => (mm != null && of ? `${signed((100 * (mm - of)) / of)}%` : "");
const fromBaseline = (visit) => (visit.is_baseline ? "" : percent(visit.sum_mm, visit.baseline_mm));
const fromNadir = (visit) => (visit.is_baseline ? "" : percent(visit.sum_mm, visit.nadir_mm));
const responseOf = (visit) => (visit.is_baseline ? "Baseline" : visit.overall + (visit.provisional ? "?" : ""));
const keysOf = (key) => visitOf(key)?.studies ?? [key];

function footer() {
  const { studies, visits } = chart.patient;
  const row = (id, title, content, kind = () => null) => make("tr", { id }, make("th", { scope: "row" }, title), ...studies.flatMap(({ key }, n) => {
    const visit = visitOf(key), isOwn = (study) => visit?.studies.includes(study?.key);
    if (isOwn(studies[n - 1])) return []; // One time point may have several studies.
    const span = [...studies.slice(n), null].findIndex((study) => !isOwn(study));
    return make("td", { colspan: Math.max(span, 1), class: visit && kind(visit) }, visit ? content(visit) : "");
  }));
  return visits.length ? [
    row("sums", "Sum of targets", (visit) => make("b", {}, fixed(visit.sum_mm) || "–")),
    ...(visits.length > 1 ? [row("changes", "From baseline", fromBaseline)] : []),
    ...(visits.some((visit) => visit.nadir_mm != null && visit.nadir_mm < visit.baseline_mm) ? [row("rises", "From nadir", fromNadir)] : []),
    row("responses", "Response", (visit) => make("b", {}, responseOf(visit)), (visit) => visit.overall),
    ...(visits.some((visit) => visit.signed_by) ? [row("signatures", "Signed", (visit) => (visit.signed_by ? "✓" : "no"), (visit) => (visit.signed_by ? "signed" : "quiet"))] : []),
  ] : [];
}

// The sums, with the levels at which the chosen time point would be PR and PD.
function plot(chosen) {
  const visits = chart.patient.visits.filter((visit) => visit.sum_mm != null && visit.date);
  $("plot").toggleAttribute("hidden", visits.length < 2);
  if (visits.length < 2) return;
  const { baseline_mm: baseline, nadir_mm: nadir } = visits.includes(chosen) && !chosen.is_baseline ? chosen : visits.at(-1);
  const levels = baseline ? [["PR", 0.7 * baseline, "var(--green)"], ["PD", Math.max(1.2 * nadir, nadir + 5), "var(--red)"]] : [];
  const sizes = [...visits.map((visit) => visit.sum_mm), ...levels.map(([, mm]) => mm)], days = visits.map(({ date }) => Date.parse(date));
  const [least, most] = [Math.min(...sizes), Math.max(...sizes)], end = PLOT.width - PLOT.right;
  const x = (n) => PLOT.left + 6 + ((days[n] - days[0]) / (days.at(-1) - days[0] || 1)) * (end - PLOT.left - 12);
  const y = (mm) => PLOT.top + ((most - mm) / (most - least || 1)) * (PLOT.height - PLOT.top - PLOT.bottom);
  $("plot").setAttribute("viewBox", `0 0 ${PLOT.width} ${PLOT.height}`);
  $("plot").replaceChildren(
    ...[least, most].map((mm) => make("svg:text", { x: PLOT.left - 4, y: y(mm), "text-anchor": "end" }, fixed(mm, 0))),
    ...levels.flatMap(([name, mm, colour]) => [
      make("svg:path", { d: `M${PLOT.left} ${y(mm)}H${end}`, style: `stroke: ${colour}`, "stroke-dasharray": "2 3" }),
      make("svg:text", { x: end + 4, y: y(mm), style: `fill: ${colour}` }, name)]),
    make("svg:path", { d: `M${visits.map((visit, n) => `${x(n)} ${y(visit.sum_mm)}`).join("L")}`, stroke: "#cfd6df", "stroke-width": 1.4 }),
    ...visits.map((visit, n) => make("svg:circle", { cx: x(n), cy: y(visit.sum_mm), r: 3.2, fill: visit === chosen ? "#5aa9ff" : "#cfd6df" },
      make("svg:title", {}, `${visit.date}: ${fixed(visit.sum_mm)} mm`))));
}

export function showResponse() {
  const { patient } = chart, study = studyOf(current.key), visit = visitOf(current.key);
  $("patient").hidden = !study;
  if (!study) return;
  const missing = unfollowed(study.key).length, isSigned = keysOf(study.key).every((key) => studyOf(key).signed_by);
  $("who").replaceChildren(patient.name || patient.id || study.path.split(/[\\/]/).at(-1), " ", make("small", {}, joined(patient.name && patient.id, study.accession)));
  showCourse(patient.studies, patient.findings, current, go, footer());
  plot(visit);
  $("unlinked").textContent = study.unlinked;
  $("why").textContent = visit ? joined(visit.reason.replace(/^baseline(; |$)/, ""), isSigned && `signed by ${study.signed_by}`, study.delivery)
    : "Click a lesion on the scan to measure it.";
  $("why").className = visit?.provisional ? "review" : "quiet";
  Object.assign($("follow"), { hidden: !missing, textContent: `Find ${plural(missing, "earlier lesion")}` });
  Object.assign($("sign"), { hidden: isSigned || !findingsOf(study.key).length, className: missing ? "" : "primary" });
  Object.assign($("report"), { hidden: !isSigned, href: `report/${study.key}` });
  $("send").hidden = !(isSigned && site.sends) || keysOf(study.key).every((key) => studyOf(key).delivery === "sent");
}

async function send(key) {
  notice("Sending…");
  await post(`studies/${key}/send`, {}).then(() => notice("Sent to the PACS."), (error) => notice(error.message, { warning: true }));
  if (studyOf(key)) await load(key).catch(() => {});
}

function facts(visit) {
  if (!visit) return [["Lesions", "none"]];
  const changes = joined(fromBaseline(visit) && `${fromBaseline(visit)} from baseline`, fromNadir(visit) && `${fromNadir(visit)} from nadir`);
  const response = visit.is_baseline ? "baseline" : joined(visit.overall, RESPONSES[visit.overall]);
  return [["Sum of targets", joined(visit.sum_mm == null ? "none" : `${fixed(visit.sum_mm)} mm`, changes)], ["Response", response], ["Because", visit.reason]];
}

$("sign").onclick = async () => {
  const { key } = current, { version: expect, name, id } = chart.patient, visit = visitOf(key);
  const waiting = keysOf(key).flatMap(findingsOf).find((finding) => finding.lesion && finding.needs_review);
  if ($("sign").hidden) return;
  if (waiting) {
    await go(waiting.key, waiting.entry);
    return notice(`${nameOf(waiting)} still needs review. Accept, correct or reject it, and then sign.`, { warning: true });
  }
  $("sign-title").textContent = `Sign ${joined(name, id, visit?.dates.join(" and ") || studyOf(key).date) || "this study"}`;
  $("sign-facts").replaceChildren(...facts(visit).flatMap(([term, text]) => [make("dt", {}, term), make("dd", {}, text)]));
  $("sign-doubt").textContent = visit?.provisional ? "This response is provisional: it rests on something that is still undecided." : "";
  [$("signer").value, $("sending").hidden] = [readerName(), !site.sends];
  if (!await confirmed($("sign-dialog"))) return;
  setReader($("signer").value.trim());
  notice("Signing…");
  if (!await edit({ action: "sign" }, { key, expect })) return;
  undoable.length = 0; // A stray key must not void a signature.
  chart.onChange();
  if (site.sends && $("sign-and-send").checked) await send(key);
  else if (keysOf(key).some((other) => studyOf(other)?.has_sr)) notice("Signed. The SR and the report are in the result folder.");
  else notice("Signed, and the report is written. There is no SR: that needs measurements on readable DICOM images.");
};

$("follow").onclick = async () => {
  const { key } = current;
  if (chart.underWay) return;
  notice("Finding the earlier lesions…");
  const reply = await edit({ action: "follow" });
  if (reply && current.key === key) go(key, (findingsOf(key).find((finding) => finding.needs_review) ?? reply).entry);
};

$("time-point").onclick = async () => {
  const study = studyOf(current.key), options = { key: study.key, expect: chart.patient.version };
  [$("visit-title").textContent, $("visit").value, $("baseline").checked] = [joined("Study", study.date), study.visit, study.baseline];
  if (!await confirmed($("visit-dialog"))) return;
  const fields = { visit: $("visit").value.trim(), baseline: $("baseline").checked };
  if (fields.visit !== study.visit || fields.baseline !== study.baseline) edit({ action: "study", fields }, options);
};

$("send").onclick = () => send(current.key);
