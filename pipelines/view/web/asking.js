// Questions, the survey's organs, and the list of their answers.

import { $, make, notice, press } from "../../outputs/review/web/dom.js";
import { current, go } from "../../outputs/review/web/shell.js";
import { redraw } from "../../outputs/review/web/stage.js";
import { nameOf, sizeOf, standingOf } from "../../outputs/review/web/words.js";
import { chart, edit, findingsOf } from "./chart.js";
import { colourOf, isOrgan, overlay } from "./overlay.js";
import { activeView } from "./panes.js";

export function showAnswers() {
  const answers = findingsOf(current.key).filter((finding) => !finding.lesion);
  const isListed = (finding) => !isOrgan(finding) || overlay.showsOrgans || finding.entry === current.entry;
  press("organs", overlay.showsOrgans && answers.some(isOrgan));
  $("answers").replaceChildren(...answers.filter(isListed).map((finding) => make("button", {
    class: standingOf(finding), "aria-pressed": finding.entry === current.entry, onclick: () => go(finding.key, finding.entry),
  }, make("i", { style: `background: ${colourOf(finding)}` }), nameOf(finding), make("b", {}, sizeOf(finding)))));
}

async function ask(question) {
  const { source } = activeView(), { key } = current;
  if (!source) return null;
  const reply = await edit({ action: "ask", series: source.name, question });
  if (reply) notice(reply.declined, { warning: true });
  return reply && !reply.declined && current.key === key ? reply : null;
}

$("ask").onsubmit = async (event) => {
  event.preventDefault();
  const { source, shown } = activeView(), number = source?.geometry.images[shown], typed = $("question").value.trim();
  const question = number == null ? typed : typed.replace(/\b(?:(?:on|in|at) this (?:image|slice|level)|here)\b/i, `on image ${number}`);
  const reply = question && await ask(question);
  if (!reply) return;
  $("question").value = "";
  $("question").blur();
  go(current.key, reply.entry);
};

$("organs").onclick = async () => {
  const isSurveyed = findingsOf(current.key).some(isOrgan);
  overlay.showsOrgans = !(overlay.showsOrgans && isSurveyed);
  if (!isSurveyed && !chart.underWay) {
    notice("Measuring the organs…");
    await ask("");
  }
  showAnswers();
  redraw();
};
