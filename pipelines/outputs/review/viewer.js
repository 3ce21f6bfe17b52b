// The right-hand pane: one finding's slices and numbers. Users' text only ever goes into text nodes.
"use strict";

const $ = (id) => document.getElementById(id);
const findings = JSON.parse($("findings").textContent);
const COLOURS = ["var(--long)", "var(--short)"];
const WINDOW_COUNT = $("windows").children.length;
const QUANTITIES = [
  ["Long axis", "long", "mm", COLOURS[0]], ["Short axis", "short", "mm", COLOURS[1]],
  ["Width", "width", "mm"], ["Depth", "depth", "mm"], ["Area", "area", "mm2"],
];
const view = { finding: null, column: 0, window: 0, calipers: true };

const histories = new Map();
for (const finding of findings.filter((f) => f.tracking_uid && f.long_mm != null && f.date)) {
  if (!histories.has(finding.tracking_uid)) histories.set(finding.tracking_uid, []);
  histories.get(finding.tracking_uid).push(finding);
}

function make(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const fixed = (value, digits = 1) => (value == null ? "" : Number(value.toFixed(digits)).toFixed(digits)); // No "-0.0".
const signed = (value) => (value == null ? "" : (value < 0 ? "−" : "+") + fixed(Math.abs(value)));
const pair = (long, short, digits = 1) => [long, short].filter((v) => v != null).map((v) => fixed(v, digits)).join(" × ");
const nameOf = (finding) => finding.lesion ?? finding.label ?? finding.kind;
const earlierOf = (finding) => (histories.get(finding.tracking_uid) ?? [])
  .filter((other) => other.date < finding.date).sort((a, b) => a.date.localeCompare(b.date));

// Draws one tile of a finding's sheet of slices. The SVG's units are millimetres from the close-up's centre.
function drawSlice(svg, finding, column, field) {
  const { stack, field_mm: side, images, key, calipers } = finding.view;
  const square = { x: -side / 2, y: -side / 2, width: side, height: side };
  const sheet = make("svg:image", { href: stack, width: images.length, height: WINDOW_COUNT });
  const parts = [make("svg:svg", { ...square, viewBox: `${column} ${view.window} 1 1` }, sheet)];
  const line = (d, colour) => parts.push(make("svg:path", { d, style: `stroke: ${colour}` }));
  const unit = field / 80;
  if (view.calipers && column === key) {
    calipers.forEach(([x1, y1, x2, y2], n) => {
      const scale = unit / (Math.hypot(x2 - x1, y2 - y1) || 1), [dx, dy] = [(y1 - y2) * scale, (x2 - x1) * scale];
      const tick = (x, y) => `M${x - dx} ${y - dy}L${x + dx} ${y + dy}`;
      line(`M${x1} ${y1}L${x2} ${y2}${tick(x1, y1)}${tick(x2, y2)}`, COLOURS[n % 2]);
    });
    const [gap, arm] = [2 * unit, 3 * unit];
    if (!calipers.length && finding.x != null) {
      line(`M${gap} 0h${arm}M${-gap} 0h${-arm}M0 ${gap}v${arm}M0 ${-gap}v${-arm}`, "var(--amber)");
    }
  }
  const bar = field <= 180 ? 10 : 100, edge = field / 2 - 3 * unit, size = (12 * field) / (svg.clientWidth || 400);
  line(`M${-edge} ${edge - unit}v${unit}h${bar}v${-unit}`, "#fff");
  const label = { x: bar - edge + unit, y: edge, "font-size": size, "stroke-width": size / 5 };
  svg.setAttribute("viewBox", `${-field / 2} ${-field / 2} ${field} ${field}`);
  svg.replaceChildren(...parts, make("svg:text", label, `${bar} mm`));
}

function drawViews(changes = {}) {
  const { finding } = Object.assign(view, changes);
  for (const id of ["earlier", "close-up", "whole", "view-tools"]) $(id).hidden = !finding?.view;
  if (!finding?.view) return;
  const { images, key, field_mm: field, file } = finding.view;
  const before = earlierOf(finding).findLast((other) => other.view);
  view.column = Math.max(0, Math.min(images.length - 1, view.column));
  $("views").classList.toggle("compare", Boolean(before));
  $("earlier").hidden = !before;
  drawSlice($("now"), finding, view.column, field);
  const caption = [finding.date, images[view.column] != null && `image ${images[view.column]}`];
  $("now-caption").textContent = [...caption, view.column === key && "key slice"].filter(Boolean).join(" · ");
  if (before) {
    drawSlice($("before"), before, before.view.key, field);
    $("before-caption").textContent = `${before.date} · ${pair(before.long_mm, before.short_mm)} mm`;
  }
  $("overview").src = $("key-image").href = file;
  Object.assign($("slice"), { max: images.length - 1, value: view.column, disabled: images.length === 1 });
  [...$("windows").children].forEach((button, n) => button.setAttribute("aria-pressed", n === view.window));
  $("calipers").setAttribute("aria-pressed", view.calipers);
}

function listNumbers(finding) {
  const items = [];
  const add = (term, value, aside = "", colour = "inherit") => items.push(
    make("dt", {}, term), make("dd", {}, make("b", { style: `color: ${colour}` }, value), " ", make("small", {}, aside)));
  for (const [term, stem, unit, colour] of QUANTITIES.filter(([, stem, unit]) => finding[`${stem}_${unit}`] != null)) {
    const [divisor, shown] = unit === "mm" ? [1, "mm"] : finding.area_mm2 < 5000 ? [1, "mm²"] : [100, "cm²"];
    const [value, low, high] = ["", "_low", "_high"]
      .map((end) => fixed(finding[`${stem}${end}_${unit}`] / divisor, unit === "mm" ? 1 : 0));
    add(term, `${value} ${shown}`, `90%: ${low} to ${high}`, colour);
  }
  if (finding.answer && !items.length && finding.status !== "declined") add("Answer", finding.answer);
  if (finding.reported_long_mm != null) {
    const sizes = `${pair(finding.reported_long_mm, finding.reported_short_mm)} mm`;
    add("Reported", sizes, finding.disagreement && "disagrees", finding.disagreement && "var(--amber)");
  }
  if (finding.prior_long_mm != null) {
    add("Earlier", `${pair(finding.prior_long_mm, finding.prior_short_mm)} mm`, finding.prior_date);
  }
  if (finding.change_mm != null) {
    const interval = `90%: ${signed(finding.change_low_mm)} to ${signed(finding.change_high_mm)}`;
    add("Change", `${signed(finding.change_mm)} mm`, interval);
  } else if (finding.outcome) add("Now", finding.outcome);
  if (finding.doubling_days != null) {
    add(finding.doubling_days < 0 ? "Halving time" : "Doubling time", `${fixed(Math.abs(finding.doubling_days), 0)} days`);
  }
  $("numbers").replaceChildren(...items);
}

// The long axis and its interval, on one scale with the earlier and reported sizes.
function plotSizes(finding) {
  const measured = (f, name) => [name, f.long_mm, f.long_low_mm, f.long_high_mm];
  const rows = earlierOf(finding).slice(-4).map((f) => measured(f, f.date));
  if (!rows.length) rows.push([finding.prior_date ?? "Earlier", finding.prior_long_mm]);
  rows.push(measured(finding, "This scan"), ["Reported", finding.reported_long_mm]);
  const shown = rows.filter((row) => row[1] != null), parts = [], bottom = shown.length * 22;
  const most = Math.max(...shown.map((row) => row[3] ?? row[1]));
  const step = [2, 5, 10, 20, 50].find((s) => most / s <= 5) ?? 100, end = Math.ceil(most / step) * step;
  const x = (mm) => 84 + (mm / end) * 204;
  for (let mm = 0; shown.length > 1 && mm <= end; mm += step) {
    parts.push(make("svg:path", { d: `M${x(mm)} 0V${bottom}`, stroke: "#262e39" }),
      make("svg:text", { x: x(mm), y: bottom + 14, "text-anchor": "middle" }, mm === end ? `${mm} mm` : mm));
  }
  for (const [n, [name, value, low = value, high = value]] of shown.length > 1 ? shown.entries() : []) {
    const y = n * 22 + 11, colour = name === "This scan" ? "#ffd54a" : "#aab4c0";
    parts.push(make("svg:text", { x: 0, y: y + 4 }, name), make("svg:circle", { cx: x(value), cy: y, r: 4, fill: colour }),
      make("svg:path", { d: `M${x(low)} ${y}H${x(high)}`, stroke: colour, "stroke-width": 8, opacity: 0.35 }));
  }
  $("sizes").setAttribute("viewBox", `0 0 314 ${bottom + 20}`);
  $("sizes").replaceChildren(...parts);
}

function showFinding(finding) {
  $("detail").hidden = !finding;
  if (finding === view.finding) return;
  drawViews({ finding, column: finding?.view?.key, window: finding?.view?.window, calipers: true });
  if (!finding) return;
  $("name").textContent = nameOf(finding);
  $("where").textContent = [
    finding.lesion && finding.label !== finding.lesion && finding.label, finding.patient, finding.date,
    finding.accession, finding.series != null && `series ${finding.series}`, `from: ${finding.source}`,
  ].filter(Boolean).join(" · ");
  $("reason").hidden = !finding.reason;
  $("reason").textContent = finding.reason ?? "";
  $("notes").textContent = finding.notes ? `About this scan: ${finding.notes}` : "";
  listNumbers(finding);
  plotSizes(finding);
}

$("close-up").addEventListener("wheel", (event) => {
  event.preventDefault();
  drawViews({ column: view.column + Math.sign(event.deltaY) });
}, { passive: false });
$("slice").oninput = () => drawViews({ column: Number($("slice").value) });
$("calipers").onclick = () => drawViews({ calipers: !view.calipers });
[...$("windows").children].forEach((button, n) => { button.onclick = () => drawViews({ window: n }); });
