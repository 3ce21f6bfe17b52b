// What is drawn over a slice. Places are [x, y] in mm from the slice's centre, and `view.toScreen` maps them.

import { clamp, make } from "./dom.js";

export const COLOURS = { long: "var(--long)", short: "var(--short)", outline: "#78f08c", other: "#c9b8ff", doubt: "var(--amber)" };
const TICK_PX = 5, HANDLE_PX = 9, LABEL_GAP_PX = 13, LETTER_PX = 7.5, SLIDER_PX = 24;

const path = (points) => `M${points.map((point) => point.map((px) => px.toFixed(1)).join(" ")).join("L")}`;

// A dark edge makes a line show on white and on black.
function stroke(d, colour, kind = "") {
  const line = make("svg:path", { d, class: kind, style: `stroke: ${colour}` });
  return kind.includes("dashed") ? [line] : [make("svg:path", { d, class: "halo" }), line];
}

function text(words, [x, y], anchor = "middle", colour = null) {
  return make("svg:text", { x, y, "text-anchor": anchor, style: colour && `fill: ${colour}` }, words);
}

export const line = (view, points, colour, kind = "") => stroke(path(points.map((at) => view.toScreen(at))), colour, kind);

export function outline(view, contours, colour, kind = "") {
  return stroke(contours.map((points) => path(points.map((at) => view.toScreen(at)))).join(""), colour, `outline ${kind}`);
}

export function label(view, at, words, colour) {
  const [x, y] = view.toScreen(at);
  return [text(words, [x, y - LABEL_GAP_PX], "middle", colour)];
}

// The words go beyond one end, so that they hide no part of the lesion: the right end, or with `left` the other.
export function caliper(view, ends, colour, { words = "", handles = false, left = false, kind = "" } = {}) {
  const [a, b] = ends.map((at) => view.toScreen(at)).sort((p, q) => (left ? q[0] - p[0] : p[0] - q[0]));
  const length = Math.hypot(b[0] - a[0], b[1] - a[1]) || 1, [dx, dy] = [(b[0] - a[0]) / length, (b[1] - a[1]) / length];
  const tick = ([x, y]) => path([[x - dy * TICK_PX, y + dx * TICK_PX], [x + dy * TICK_PX, y - dx * TICK_PX]]);
  const parts = stroke(path([a, b]) + tick(a) + tick(b), colour, `caliper ${kind}`);
  for (const [cx, cy] of handles ? [a, b] : []) {
    parts.push(make("svg:circle", { cx, cy, r: HANDLE_PX, class: "handle", style: `stroke: ${colour}` }));
  }
  if (!words) return parts;
  const half = (words.length * LETTER_PX) / 2, x = b[0] + dx * (LABEL_GAP_PX + half), y = b[1] + dy * (LABEL_GAP_PX + 4);
  const inView = b[0] > 0 && b[0] < view.width;
  return [...parts, text(words, [inView ? clamp(x, half + 2, view.width - half - SLIDER_PX) : x, y], "middle", colour)];
}

// A cross with a gap, which leaves the place itself in view.
export function cross(view, at, colour) {
  const [x, y] = view.toScreen(at);
  return stroke(`M${x + 7} ${y}h10M${x - 7} ${y}h-10M${x} ${y + 7}v10M${x} ${y - 7}v-10`, colour, "cross");
}

export function sign(view, at, isPlus) {
  const [x, y] = view.toScreen(at);
  return stroke(`M${x - 4} ${y}h8${isPlus ? `M${x} ${y - 4}v8` : ""}`, isPlus ? COLOURS.outline : "var(--red)", "sign");
}

// The orientation letters, and a ruler of a round length.
export function frame(view) {
  const { width, height, pxPerMm } = view, right = width - (view.slider.hidden ? 0 : SLIDER_PX);
  const places = [[width / 2, 13], [right - 9, height / 2], [width / 2, height - 11], [10, height / 2]];
  const letters = [...view.source.sides].map((side, n) => text(side, places[n]));
  if (view.isSmall) return letters;
  const mm = [100, 50, 20, 10, 5].find((size) => size * pxPerMm <= width / 5) ?? 1, x = right - 8, y = height - 10;
  const ruler = stroke(path([[x - mm * pxPerMm, y - 5], [x - mm * pxPerMm, y], [x, y], [x, y - 5]]), "#cfd6df");
  return [...letters, ...ruler, text(`${mm} mm`, [x, y - 15], "end")];
}
