// The controls under a finding's numbers: its role, state, name, comments and history.

import { showCard } from "../../outputs/review/web/card.js";
import { $, make, press } from "../../outputs/review/web/dom.js";
import { current } from "../../outputs/review/web/shell.js";
import { chooseTool } from "../../outputs/review/web/stage.js";
import { joined } from "../../outputs/review/web/words.js";
import { chart, edit, findingOf, lesionOf, studyOf } from "./chart.js";
import { aiming, awaitsPoint } from "./tools.js";

const drafts = new Map(); // Comments that have been typed and not yet added, by finding.
let draftOf = "";

export const standing = (finding, ...kinds) => finding.history.filter((event) => kinds.includes(event.kind) && !event.undone).map(({ id }) => id);

// Hand the comment that is being typed to `send`, and empty the box if that worked.
export async function withComment(send) {
  const of = draftOf, comment = $("comment").value.trim(), reply = await send(comment);
  if (reply) drafts.delete(of);
  if (reply && of === draftOf && $("comment").value.trim() === comment) $("comment").value = "";
  return reply;
}

// A lesion's fields hold for every date, so they are set on a date that has it.
function describe(fields, { entry = current.entry, expect } = {}) {
  return edit({ action: "lesion", entry, fields }, { key: (findingOf(current.key, entry) ?? lesionOf(entry)).key, expect });
}

function showHistory({ history, entry, key }) {
  $("history").replaceChildren(...history.toReversed().map(({ id, time, author, text, comment, undone }) => make("li", {},
    make("span", { class: undone ? "undone" : null }, comment ? `${text}: ${comment}` : text, make("small", {}, joined(author, new Date(time).toLocaleString()))),
    !undone && author ? make("button", { onclick: () => edit({ action: "undo", entry, events: [id] }, { key }) }, "Undo") : null)));
}

function showLesion(lesion, finding) {
  const baseline = chart.patient.visits.find((visit) => visit.is_baseline);
  $("target").disabled = !baseline?.studies.some((key) => findingOf(key, lesion.entry)); // RECIST chooses them there.
  $("new").disabled = !$("target").disabled && lesion.role === "target";
  press("target", lesion.role === "target");
  press("non-target", lesion.role === "non-target");
  press("new", lesion.role === "new" || lesion.new === "yes");
  press("node", lesion.node === "yes");
  press("again", aiming.again);
  $("state").value = finding?.state ?? "";
  $("revert").hidden = !(finding?.made_by === "calipers" && finding.source.startsWith("reader"));
  $("again").hidden = !$("revert").hidden || !finding?.lines.length;
  for (const [id, value] of [["lesion-name", lesion.lesion], ["lesion-site", lesion.site ?? ""]]) {
    if (document.activeElement !== $(id)) $(id).value = value;
  }
  const others = new Map(chart.patient.findings.filter((other) => other.lesion && other.entry !== lesion.entry).map((other) => [other.entry, other.lesion]));
  $("same").replaceChildren(...[["", "no other lesion"], ...others].map(([value, name]) => make("option", { value }, name)));
  $("same").disabled = !finding || !others.size;
}

export function showEditor(finding) {
  const lesion = finding ? finding.lesion && finding : lesionOf(current.entry), date = studyOf(current.key)?.date;
  showCard(finding ?? (lesion && { lesion: lesion.lesion, site: lesion.site, date, status: "declined" }));
  if (draftOf !== `${current.key} ${current.entry}`) {
    drafts.set(draftOf, $("comment").value);
    draftOf = `${current.key} ${current.entry}`;
    $("comment").value = drafts.get(draftOf) ?? "";
  }
  $("lesion").hidden = $("naming").hidden = !lesion;
  $("commenting").hidden = !finding;
  $("hint").textContent = awaitsPoint(current.key) ? `Click it on the scan${date ? ` of ${date}` : ""}, or draw its calipers. Esc lets go of it.` : "";
  showHistory(finding ?? { history: [] });
  if (lesion) showLesion(lesion, finding);
}

const isPressed = (id) => $(id).getAttribute("aria-pressed") === "true";
$("target").onclick = () => describe({ target: true, new: isPressed("new") ? false : null });
$("non-target").onclick = () => describe({ target: false, new: false });
$("new").onclick = () => describe(isPressed("new") ? { new: null } : { new: true, target: null });
$("node").onclick = () => describe({ node: !isPressed("node") });
$("revert").onclick = () => edit({ action: "undo", entry: current.entry, events: standing(current.finding, "calipers") });
$("again").onclick = () => {
  aiming.again = !aiming.again;
  chooseTool("measure");
  chart.onChange();
};
for (const [id, action] of [["state", "state"], ["same", "link"]]) {
  $(id).onchange = () => {
    $(id).blur();
    edit({ action, entry: current.entry, value: $(id).value }).then(chart.onChange);
  };
}
for (const field of ["name", "site"]) {
  const input = $(`lesion-${field}`);
  let seen;
  input.onfocus = () => { seen = { entry: current.entry, expect: chart.patient.version }; };
  input.onchange = () => describe({ [field]: input.value.trim() || null }, seen).then(chart.onChange);
  input.onkeydown = (event) => event.key === "Enter" && input.blur();
}
$("commenting").onsubmit = (event) => {
  event.preventDefault();
  $("comment").blur();
  withComment((comment) => comment && edit({ action: "comment", entry: current.entry, comment }));
};
