// One finding's name, doubts and numbers.

import { $, make } from "./dom.js";
import { COLOURS } from "./marks.js";
import { STATUS_WORDS, fixed, joined, nameOf, pair, signed, standingOf } from "./words.js";

const QUANTITIES = [
  ["Long axis", "long", "mm"], ["Short axis", "short", "mm"], ["Diameter", "diameter", "mm"], ["Length", "length", "mm"],
  ["Width", "width", "mm"], ["Depth", "depth", "mm"], ["Area", "area", "mm2"], ["Volume", "volume", "mm3"], ["Density", "mean", "hu"],
];
const BY_HAND = ["calipers", "outline"];

// The unit that suits a value: what to divide by, its name and its decimals.
function unitFor(unit, value) {
  if (unit === "mm2") return value < 5000 ? [1, "mm²", 0] : [100, "cm²", 0];
  if (unit === "mm3") return value < 1000 ? [1, "mm³", 0] : [1000, "mL", value < 100000 ? 1 : 0];
  return unit === "hu" ? [1, "HU", 0] : [1, "mm", 1];
}

function* numbers(f) {
  for (const [term, stem, unit] of QUANTITIES) {
    // A lesion's area adds little to its axes and volume.
    if (f[`${stem}_${unit}`] == null || (stem === "area" && f.lesion && f.volume_mm3 != null)) continue;
    const [divisor, name, digits] = unitFor(unit, f[`${stem}_${unit}`]);
    const [value, low, high] = ["", "_low", "_high"].map((end) => fixed(f[`${stem}${end}_${unit}`] / divisor, digits));
    yield [term, `${value} ${name}`, low === high ? "" : `90%: ${low} to ${high}`, COLOURS[stem]];
  }
  if (f.other_measurements) yield ["Also", "", f.other_measurements];
  if (f.model_long_mm != null) yield ["The model's", `${pair(f.model_long_mm, f.model_short_mm)} mm`];
  if (f.reported_long_mm != null) {
    yield ["Reported", `${pair(f.reported_long_mm, f.reported_short_mm)} mm`, f.disagreement && "disagrees", f.disagreement && COLOURS.doubt];
  }
  if (f.prior_long_mm != null) yield ["Earlier", `${pair(f.prior_long_mm, f.prior_short_mm)} mm`, f.prior_date];
  if (f.change_mm != null) {
    const interval = f.change_low_mm < f.change_high_mm && `90%: ${signed(f.change_low_mm)} to ${signed(f.change_high_mm)}`;
    yield ["Change", `${signed(f.change_mm)} mm`, interval];
  } else if (f.state || f.outcome) yield ["Now", f.state ?? f.outcome];
  if (f.doubling_days != null) yield ["Doubling time", `${fixed(f.doubling_days, 0)} days`];
  if (f.method) yield ["Method", "", f.method];
}

export function showCard(finding) {
  $("card").hidden = !finding;
  if (!finding) return;
  const f = finding, standing = standingOf(f), maker = BY_HAND.includes(f.made_by) && f.made_by;
  $("name").textContent = nameOf(f);
  $("status").textContent = STATUS_WORDS[standing] ?? "";
  $("status").className = `pill ${standing}`;
  $("where").textContent = joined(
    f.lesion && f.label !== f.lesion && f.label, f.site !== nameOf(f) && f.site, f.date, f.series != null && `series ${f.series}`,
    f.image != null && `image ${f.image}`, maker ? `${maker} by ${f.reader ?? "a person"}` : f.source === "reader" ? `clicked by ${f.reader}` : f.source && `from: ${f.source}`,
    f.decided_by && `${f.decision} by ${f.decided_by}`);
  $("reason").textContent = f.reason ?? "";
  $("answer").textContent = joined(f.source === "question" && f.status !== "declined" && f.answer, f.comment && `Comment: ${f.comment}`);
  $("numbers").replaceChildren(...[...numbers(f)].flatMap(([term, value, aside, colour]) => [
    make("dt", {}, term), make("dd", {}, make("b", { style: colour && `color: ${colour}` }, value), " ", make("small", {}, aside || "")),
  ]));
}
