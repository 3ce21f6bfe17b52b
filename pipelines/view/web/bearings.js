// Coronal and sagittal views of the active pane. A click in one goes to that level.

import { $, press } from "../../outputs/review/web/dom.js";
import { listen } from "../../outputs/review/web/gestures.js";
import { COLOURS, caliper, line } from "../../outputs/review/web/marks.js";
import { current } from "../../outputs/review/web/shell.js";
import { earlier, later, stage } from "../../outputs/review/web/stage.js";
import { Viewport } from "../../outputs/review/web/viewport.js";
import { fixed } from "../../outputs/review/web/words.js";
import { activeView, homeOf } from "./panes.js";
import { Sections } from "./series.js";

const FEWEST_SLICES = 5, GAP_MM = 14;
const sections = ["sagittal", "coronal"].map((id) => new Viewport($(id), { isSmall: true }));
let isWanted = true, aimed = null;

// Cut both planes through a place [x, y] of the active pane.
export function aim(place) {
  aimed = place;
  showBearings();
}

export function showBearings() {
  const { source, window, shown } = activeView(), isPossible = !source || source.count >= FEWEST_SLICES;
  const series = shown == null ? null : source; // They take the server a while, so the axial slice comes first.
  $("bearings").hidden = !(isWanted && isPossible);
  $("planes").disabled = !isPossible;
  press("planes", isWanted && isPossible);
  sections.forEach((view, axis) => {
    if ((view.source?.series ?? null) !== series) view.open(series && new Sections(series, axis));
    view.set({ window, fieldMm: view.isZoomed ? view.fieldMm : view.wholeMm, n: series && aimed ? series.toVoxel(aimed)[axis] : view.n });
  });
  if (series) aimed = null;
}

// The level of the axial slice, with a gap where the other plane crosses it, and lengths that run across slices.
function marks(view) {
  const { source } = view, { series, axis, widthMm } = source, other = sections[1 - axis], { finding } = current;
  const [x, y] = source.fromPlace([...series.fromVoxel([other.n, other.n]), activeView().n]);
  const level = [[-widthMm, x - GAP_MM], [x + GAP_MM, widthMm]].flatMap((xs) => line(view, xs.map((mm) => [mm, y]), "var(--accent)", "dashed"));
  const lines = finding && stage.showsMarks && homeOf(finding) === series.name ? finding.lines : [];
  return [...level, ...lines.flatMap(({ ends, mm }) => {
    const places = ends.map((end) => series.fromLps(end));
    return Math.abs(places[0][2] - places[1][2]) < 0.5 ? []
      : caliper(view, places.map((place) => source.fromPlace(place)), COLOURS.other, { words: axis ? `${fixed(mm)} mm` : "" });
  })];
}

function goTo(view, event) {
  const at = view.toMm(event), { series, axis } = view.source, other = sections[1 - axis];
  other.set({ n: series.toVoxel([at[0], at[0]])[1 - axis] });
  activeView().move({ n: view.source.sliceAt(at) });
}

for (const view of sections) {
  view.marks = marks;
  view.onMove = () => {
    view.isZoomed = Math.abs(view.fieldMm - view.wholeMm) > 1;
    sections.forEach((section) => section.redraw());
  };
  listen(view, { tool: () => "", click: goTo, grab: () => ({ move: (event) => goTo(view, event) }) });
  new ResizeObserver(showBearings).observe(view.element);
}
for (const { element } of [earlier, later]) element.addEventListener("paint", () => sections[0].source || showBearings());
$("planes").onclick = () => {
  isWanted = !isWanted;
  showBearings();
};
$("fit").addEventListener("click", () => {
  for (const view of sections) view.set({ centre: [0, 0], isZoomed: false });
  showBearings();
});
