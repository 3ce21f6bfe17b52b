// The findings that are drawn on a pane's slice.

import { COLOURS, caliper, cross, label, outline, sign } from "../../outputs/review/web/marks.js";
import { current } from "../../outputs/review/web/shell.js";
import { stage } from "../../outputs/review/web/stage.js";
import { fixed, nameOf } from "../../outputs/review/web/words.js";
import { findingsOf } from "./chart.js";
import { centreOf, homeOf, keyOf } from "./panes.js";

const UNCHOSEN = "#a9b6c6";

// `draft` is what the reader is drawing or has just sent: { view, n, entry, lines } or { view, n, point }.
export const overlay = { showsOrgans: false, draft: null };

export const isOrgan = (finding) => finding.source === "survey";
export const isAt = (place, n) => Math.abs(place[2] - n) <= 0.5;
export const lengthOf = (series, ends, n) => {
  const [a, b] = ends.map((at) => series.toLps([at[0], at[1], n]));
  return Math.hypot(...a.map((mm, axis) => mm - b[axis]));
};

// A structure keeps its colour from study to study.
export const colourOf = ({ kind = "" }) => `hsl(${[...kind].reduce((hash, letter) => (hash * 37 + letter.charCodeAt()) % 359, 7)} 85% 72%)`;

export function drawnOn(view) {
  const isShown = (f) => f.entry === current.entry || (f.decision !== "rejected" && (f.lesion || (overlay.showsOrgans && isOrgan(f))));
  return stage.showsMarks ? findingsOf(keyOf(view)).filter((finding) => homeOf(finding) === view.source.name && isShown(finding)) : [];
}

// Those of `lines` that lie on the slice in view, with their ends as places.
export function linesOn(view, lines) {
  return lines.map((one) => ({ ...one, ends: one.ends.map((end) => view.source.fromLps(end)) }))
    .filter(({ ends }) => ends.every((end) => isAt(end, view.shown)));
}

function calipers(view, lines, options) {
  return lines.flatMap(({ ends, mm, name }, n) => caliper(view, ends, n % 2 ? COLOURS.short : COLOURS.long, {
    words: `${options.handles || !name ? "" : `${name} `}${fixed(mm)} mm`, left: n % 2, ...options,
  }));
}

function marksOf(view, finding) {
  const { source, shown } = view, { draft } = overlay, isChosen = finding.entry === current.entry;
  const contours = source.contours(finding, shown), isModels = finding.made_by === "calipers";
  const colour = !finding.lesion ? colourOf(finding) : finding.needs_review ? COLOURS.doubt : isChosen ? COLOURS.outline : UNCHOSEN;
  const marks = contours.length ? outline(view, contours, colour, isModels ? "dashed" : "") : [];
  const lines = linesOn(view, finding.lines), centre = centreOf(finding) && source.fromLps(centreOf(finding));
  if (finding.lesion && !finding.lines.length && centre && isAt(centre, shown)) marks.push(...cross(view, centre, COLOURS.doubt));
  if (!isChosen) {
    const points = [...contours.flat(), ...lines.flatMap(({ ends }) => ends)];
    if (!finding.lesion || !points.length) return marks;
    const top = points.reduce((highest, point) => (point[1] < highest[1] ? point : highest));
    const own = contours.length && !isModels ? [] : lines.flatMap(({ ends }) => caliper(view, ends, colour));
    return [...marks, ...own, ...label(view, top, nameOf(finding), colour)];
  }
  for (const { ends } of linesOn(view, finding.model_lines)) marks.push(...caliper(view, ends, UNCHOSEN, { kind: "dashed" }));
  for (const name of ["include", "exclude"]) {
    const places = finding[name].map((point) => source.fromLps(point)).filter((place) => isAt(place, shown));
    marks.push(...places.flatMap((place) => sign(view, place, name === "include")));
  }
  const isRedrawn = draft?.view === view && draft.lines && draft.entry === finding.entry;
  return isRedrawn ? marks : [...marks, ...calipers(view, lines, { handles: Boolean(finding.lesion) })];
}

export function marks(view) {
  const findings = drawnOn(view), { source, shown } = view, { draft } = overlay;
  source.wantOutlines(findings, shown, () => view.redraw());
  const drawn = findings.sort((a, b) => (a.entry === current.entry) - (b.entry === current.entry)).flatMap((finding) => marksOf(view, finding));
  if (draft?.view !== view || draft.n !== shown) return drawn;
  if (draft.point) return [...drawn, ...cross(view, draft.point, COLOURS.doubt)];
  const lines = draft.lines.map((ends) => ({ ends, mm: lengthOf(source, ends, shown) })).sort((a, b) => b.mm - a.mm);
  return [...drawn, ...calipers(view, lines, { handles: true, kind: "draft" })];
}
