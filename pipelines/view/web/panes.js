// Which study and series each pane shows, and where in it.

import { $, clamp, make } from "../../outputs/review/web/dom.js";
import { current } from "../../outputs/review/web/shell.js";
import { earlier, follow, later, lineUp, otherThan, showEarlier, stage, views } from "../../outputs/review/web/stage.js";
import { WINDOWS } from "../../outputs/review/web/viewport.js";
import { joined } from "../../outputs/review/web/words.js";
import { get } from "./api.js";
import { chart, findingOf, findingsOf } from "./chart.js";
import { Series } from "./series.js";

const CLOSE_UP_MM = 180, CLOSE_UP_SIZES = 3.5; // A lesion opens in a field of this much, or this many times its size.
const LUNG_BELOW_HU = -250;

const listings = new Map(); // By study, its series. Only those of the patient on the screen are kept.
const panes = new Map([earlier, later].map((view) => [view, { key: "", turn: 0, dates: make("select", { "aria-label": "Date" }), series: make("select", { "aria-label": "Series" }) }]));
let patientKey = "", linedUp = "", turn = 0;

export const keyOf = (view) => panes.get(view).key;
export const viewOf = (key) => views().findLast((view) => keyOf(view) === key);
export const activeView = () => viewOf(current.key) ?? later;

// The label of the series that a finding lies on.
export function homeOf(finding) {
  const listing = listings.get(finding.key);
  return listing?.homes[finding.reading] ?? (finding.home || listing?.default);
}

// The middle of a finding's first line, or else its point.
export function centreOf(finding) {
  const ends = finding?.lines[0]?.ends;
  return ends ? ends[0].map((mm, axis) => (mm + ends[1][axis]) / 2) : finding?.x == null ? null : [finding.x, finding.y, finding.z];
}

async function show(view, key, finding, label = null) {
  const pane = panes.get(view), own = ++pane.turn, before = view.source;
  if (pane.key !== key) {
    pane.series.replaceChildren();
    view.open(null, "Loading…");
  }
  pane.key = key;
  try {
    if (!listings.has(key)) listings.set(key, await get(`studies/${key}`));
    const listing = listings.get(key), isUsable = (name) => listing.series.some((series) => series.label === name && !series.problem);
    const wanted = [label, finding && homeOf(finding), view.source?.name].find(isUsable) ?? listing.default;
    const series = view.source?.name === wanted ? view.source : await Series.open(key, wanted);
    if (own !== pane.turn) return;
    pane.series.replaceChildren(...listing.series.map(({ label: value, name, phase, summary, problem }) => make("option", {
      value, disabled: problem ? "" : null,
    }, joined(`Series ${value}`, name, phase, problem || (listing.series.length > 1 && summary)))));
    Object.assign(pane.series, { value: wanted, disabled: listing.series.length < 2 });
    if (series === view.source) return;
    const { centre, n, fieldMm } = view;
    view.open(series);
    if (before?.key !== key) return;
    const [x, y, same] = series.fromLps(before.toLps([...centre, n])); // Another phase opens at the same place.
    if (series.holds([x, y])) view.set({ centre: [x, y], n: same, fieldMm });
  } catch (error) {
    if (own === pane.turn) view.open(null, `The scan cannot be shown: ${error.message}.`);
  }
}

function windowFor(finding) {
  if (finding.view) return WINDOWS[finding.view.window];
  return WINDOWS[/lung|trachea/.test(finding.site) || finding.mean_hu < LUNG_BELOW_HU ? 0 : finding.site === "bone" ? 2 : 1];
}

// Go to a finding's slice, and return whether it has one.
function reveal(view, finding) {
  const { source } = view, centre = centreOf(finding), size = finding?.lines[0]?.mm ?? 0;
  if (!source || !finding || homeOf(finding) !== source.name) return false;
  const named = finding.image == null ? -1 : source.geometry.images.indexOf(finding.image);
  const middle = finding.corners.length ? finding.corners[0].map((mm, axis) => (mm + finding.corners[7][axis]) / 2) : null;
  if (!centre && !middle && named < 0) return false;
  const [x, y, n] = centre || middle ? source.fromLps(centre ?? middle) : [0, 0, named];
  const fieldMm = Math.min(view.wholeMm, finding.lesion && centre ? Math.max(CLOSE_UP_MM, CLOSE_UP_SIZES * size) : Infinity);
  view.set({ n: centre || named < 0 ? n : named, fieldMm, centre: [x, y], window: windowFor(finding) });
  return true;
}

// Line the two dates up by the nearest lesion that both show, or else by registration.
async function align(own) {
  const pair = [earlier, later].map(({ source }) => source?.base).join();
  if (!earlier.source || !later.source) return;
  const depth = (view, point) => view.source.fromLps(point).map((value, axis) => (axis < 2 ? value : value * view.source.stepMm));
  const lead = activeView(), here = lead.n * lead.source.stepMm, distance = (places) => Math.abs(places[lead === later ? 1 : 0][2] - here);
  const [nearest] = findingsOf(keyOf(later)).filter((finding) => finding.lesion)
    .map((finding) => [findingOf(keyOf(earlier), finding.entry), finding].map(centreOf)).filter(([then, now]) => then && now)
    .map(([then, now]) => [depth(earlier, then), depth(later, now)]).sort((a, b) => distance(a) - distance(b));
  if (nearest) lineUp(...nearest);
  else if (linedUp !== pair) {
    lineUp(...[earlier, later].map(({ source }) => [0, 0, (source.count >> 1) * source.stepMm]));
    const query = new URLSearchParams({ series: later.source.name, earlier: keyOf(earlier), earlier_series: earlier.source.name });
    const shift = await get(`studies/${keyOf(later)}/shift?${query}`).catch(() => null);
    if (own !== turn || !shift) return;
    const point = earlier.source.toLps([0, 0, earlier.source.count >> 1]);
    lineUp(depth(earlier, point), depth(later, point.map((mm, axis) => mm + shift[axis])));
  }
  linedUp = pair;
}

// Show a study, beside an earlier one if there is any, at a finding. A study that is on the screen stays where it is.
export async function arrange(key, entry, { beside = null } = {}) {
  const own = ++turn, { studies } = chart.patient;
  if (patientKey !== chart.patient.key) listings.clear();
  patientKey = chart.patient.key;
  const laterKey = stage.wantsEarlier && views().length > 1 && keyOf(earlier) === key && !beside ? keyOf(later) : key;
  const before = studies.slice(0, studies.findIndex((study) => study.key === laterKey)).filter((study) => study.date);
  const kept = laterKey === keyOf(later) && before.find((study) => study.key === keyOf(earlier) && (!entry || findingOf(study.key, entry)));
  const earlierKey = beside ?? (laterKey !== key ? key : (kept || before.findLast((study) => findingOf(study.key, entry)) || before.at(-1))?.key);
  const isPaired = Boolean(earlierKey) && stage.wantsEarlier, wasPaired = views().length > 1;
  showEarlier(isPaired, before.length > 0);
  if (!isPaired) blank(earlier);
  const shown = views().map((view) => [view, view === later ? laterKey : earlierKey]);
  for (const [view, study] of shown) {
    const choices = view === later ? studies.filter((other) => other.key === study) : before;
    panes.get(view).dates.replaceChildren(...choices.map((other) => make("option", { value: other.key }, joined(other.date || "No date", view === earlier && "prior"))));
    Object.assign(panes.get(view).dates, { value: study, disabled: choices.length < 2 });
  }
  await Promise.all(shown.map(([view, study]) => show(view, study, findingOf(study, entry))));
  if (own !== turn) return;
  if (isPaired !== wasPaired) $("fit").click();
  const placed = shown.filter(([view, study]) => reveal(view, findingOf(study, entry))).map(([view]) => view);
  const lead = placed.includes(activeView()) ? activeView() : placed[0] ?? activeView(), other = otherThan(lead);
  if (placed.length === 2) {
    const fieldMm = Math.max(lead.fieldMm, other.fieldMm);
    for (const view of placed) view.set({ fieldMm });
    lineUp();
  } else if (isPaired) await align(own);
  if (own !== turn) return;
  if (placed.includes(lead)) fill(lead);
  follow(lead);
}

// Pan no further than keeps the pane full of image.
function fill(view) {
  const spare = [view.source.widthMm - view.width / view.pxPerMm, view.source.heightMm - view.height / view.pxPerMm];
  view.set({ centre: view.centre.map((mm, axis) => Math.sign(mm) * clamp(spare[axis] / 2, 0, Math.abs(mm))) });
}

function blank(view, message = "") {
  Object.assign(panes.get(view), { key: "", turn: panes.get(view).turn + 1 });
  for (const name of ["dates", "series"]) panes.get(view)[name].replaceChildren();
  view.open(null, message);
}

// One patient's images must never stand beside another's name.
export function clear(message) {
  turn += 1;
  showEarlier(false, false);
  for (const view of [earlier, later]) blank(view, message);
  stage.onMove(later);
}

for (const [view, pane] of panes) {
  view.element.append(make("div", { class: "choices" }, pane.dates, pane.series));
  pane.series.onchange = async () => {
    pane.series.blur();
    await show(view, pane.key, null, pane.series.value);
    await align(++turn);
    follow(view);
  };
  pane.dates.onchange = () => {
    pane.dates.blur();
    arrange(keyOf(later), current.entry, { beside: pane.dates.value });
  };
}
