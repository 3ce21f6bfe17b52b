// What a click or a drag on the scan does.

import { clamp, notice } from "../../outputs/review/web/dom.js";
import { current, select } from "../../outputs/review/web/shell.js";
import { chooseTool, redraw, stage } from "../../outputs/review/web/stage.js";
import { aim } from "./bearings.js";
import { chart, edit, findingOf, lesionOf, unfollowed } from "./chart.js";
import { drawnOn, isAt, lengthOf, linesOn, overlay } from "./overlay.js";
import { centreOf, homeOf, keyOf } from "./panes.js";

const GRAB_PX = { mouse: 9, pen: 12, touch: 24 };
const SHORTEST_MM = 1, NEAR_MM = 5, EDGE_MM = 0.01, MOST_OFFERS = 6;

// With `again`, the next click or calipers measure the chosen lesion, wherever they lie.
export const aiming = { again: false };

export function awaitsPoint(key) {
  const finding = findingOf(key, current.entry), isSettled = finding?.lines.length || finding?.state || finding?.decision;
  return key === current.key && Boolean(lesionOf(current.entry)) && (aiming.again || !isSettled);
}

function setDraft(draft) {
  overlay.draft = draft;
  redraw();
}

function choose(view, entry) {
  select(keyOf(view), entry);
  chart.onChange();
}

function encloses(contours, [x, y]) {
  const crossings = contours.flatMap((points) => points.slice(1).filter(([x2, y2], n) => {
    const [x1, y1] = points[n];
    return y1 > y !== y2 > y && x < x1 + ((y - y1) * (x2 - x1)) / (y2 - y1);
  }));
  return crossings.length % 2 === 1;
}

function isNear(view, finding, at, slackMm) {
  const centre = centreOf(finding), point = view.source.toLps([...at, view.shown]);
  return Boolean(centre) && Math.hypot(...centre.map((mm, axis) => mm - point[axis])) <= (finding.lines[0]?.mm ?? 0) / 2 + slackMm;
}

// The measured lesion that lies at a place: by its outline, or where a person drew its calipers, by those.
function lesionAt(view, at) {
  return drawnOn(view).find((finding) => finding.lesion && finding.lines.length && (finding.corners.length && finding.made_by !== "calipers"
    ? encloses(view.source.contours(finding, view.shown), at) : isNear(view, finding, at, 0)));
}

async function measure(view, at, change) {
  const key = keyOf(view), draft = { view, n: view.shown, point: at };
  const body = { ...change, series: view.source.name, point: view.source.toLps([...at, view.shown]) };
  notice("");
  setDraft(draft);
  const reply = await edit(body, { key });
  if (!reply?.declined) {
    if (overlay.draft === draft) setDraft(null);
    if (reply && keyOf(view) === key) showMeasured(view, findingOf(key, reply.entry));
    if (reply && !change.entry) offerLinks(key, reply.entry);
    return;
  }
  const actions = { "Draw calipers": () => chooseTool("calipers") };
  if (change.action === "measure") actions["Keep as a lesion, unmeasured"] = () => edit({ ...body, keep: true }, { key }).then(() => setDraft(null));
  notice(`${change.action === "measure" ? "Not measured" : "Not changed"}: ${reply.declined}`, { warning: true, actions });
}

// The calipers lie on the slice where it is widest, which need not be the one that was clicked.
function showMeasured(view, finding) {
  if (!centreOf(finding)) return;
  const place = view.source.fromLps(centreOf(finding));
  aim(place);
  if (!isAt(place, view.n)) view.move({ n: place[2] });
}

// A lesion that was not chosen first may still be one of the earlier date's. Only the reader can say.
function offerLinks(key, entry) {
  const finding = findingOf(key, entry), earlier = finding && !finding.prior_date ? unfollowed(key).slice(0, MOST_OFFERS) : [];
  const link = (lesion) => [lesion.lesion, () => edit({ action: "link", entry, value: lesion.entry }, { key })];
  if (earlier.length) notice("Is it one of the earlier lesions?", { actions: { ...Object.fromEntries(earlier.map(link)), "No, another": () => {} } });
}

function click(view, event) {
  const at = view.toMm(event), key = keyOf(view), tool = event.shiftKey ? "include" : event.altKey ? "exclude" : stage.tool;
  if (chart.underWay || !view.source.holds(at)) return;
  if (tool === "include" || tool === "exclude") {
    const finding = findingOf(key, current.entry);
    if (!finding?.lesion || homeOf(finding) !== view.source.name) return notice("First choose a lesion on this series, or measure one.");
    return measure(view, at, { action: tool, entry: finding.entry });
  }
  const known = lesionAt(view, at), isAwaited = awaitsPoint(key);
  aim(at);
  if (known && !(isAwaited && known.entry === current.entry)) return choose(view, known.entry);
  if (tool === "measure") measure(view, at, { action: "measure", entry: isAwaited ? current.entry : "" });
}

// A drag that redraws calipers. `shape(at)` gives the lesion and its lines while the pointer is at a place.
function redrawing(view, shape) {
  const { source, shown: n } = view, options = { key: keyOf(view), expect: chart.patient.version };
  const limits = [source.widthMm, source.heightMm].map((mm) => mm / 2 - EDGE_MM);
  const inside = (at) => at.map((mm, axis) => clamp(mm, -limits[axis], limits[axis]));
  const move = (event) => setDraft({ view, n, ...shape(view.toMm(event), inside) });
  return {
    move,
    cancel: () => setDraft(null),
    async end(event) {
      move(event);
      const { draft } = overlay, lines = draft.lines.map((ends) => ends.map(([x, y]) => source.toLps([x, y, n])));
      if (draft.lines.every((ends) => lengthOf(source, ends, n) >= SHORTEST_MM)) {
        notice("");
        const reply = await edit({ action: "calipers", series: source.name, entry: draft.entry, lines }, options);
        if (reply && !draft.entry) offerLinks(options.key, reply.entry);
      }
      if (overlay.draft === draft) setDraft(null);
    },
  };
}

function alignment([a, b], [c, d]) {
  const [u, v] = [[b[0] - a[0], b[1] - a[1]], [d[0] - c[0], d[1] - c[1]]];
  return Math.abs(u[0] * v[0] + u[1] * v[1]) / (Math.hypot(...u) * Math.hypot(...v) || 1);
}

// A new line on the chosen lesion replaces the axis that it runs along, or else adds the second.
function drawing(view, from) {
  const chosen = drawnOn(view).find((finding) => finding.entry === current.entry && finding.lesion), { entry } = current;
  const own = chosen ? linesOn(view, chosen.lines).map(({ ends }) => ends) : [], isAwaited = awaitsPoint(keyOf(view));
  return redrawing(view, (at, inside) => {
    const line = [inside(from), inside(at)], middle = from.map((mm, axis) => (mm + at[axis]) / 2);
    if (!(chosen && isNear(view, chosen, middle, NEAR_MM))) return { entry: isAwaited ? entry : "", lines: [line] };
    const across = own.filter((ends) => alignment(ends, line) < Math.SQRT1_2).slice(0, 1);
    return { entry, lines: [...across, line] };
  });
}

function grab(view, event) {
  if (["pan", "zoom", "window"].includes(stage.tool)) return null;
  const at = view.toMm(event), chosen = drawnOn(view).find((finding) => finding.entry === current.entry && finding.lesion);
  const lines = chosen ? linesOn(view, chosen.lines).map(({ ends }) => ends) : [], away = (end) => Math.hypot(end[0] - at[0], end[1] - at[1]);
  const [held] = lines.flat().sort((a, b) => away(a) - away(b));
  if (held && away(held) * view.pxPerMm <= (GRAB_PX[event.pointerType] ?? GRAB_PX.mouse)) {
    // The end keeps its distance from the pointer, so it does not jump, and a finger need not hide it.
    const moved = (to) => to.map((mm, axis) => mm + held[axis] - at[axis]);
    return redrawing(view, (to, inside) => ({
      entry: chosen.entry, lines: lines.map((ends) => ends.map((end) => (end === held ? inside(moved(to)) : end))),
    }));
  }
  return stage.tool === "calipers" ? drawing(view, at) : null;
}

export const hands = { tool: () => stage.tool, click, grab };
