// The earlier and the later scan, which move together, and the tools that both pages have.

import { $, make, press } from "./dom.js";
import { Viewport, WINDOWS } from "./viewport.js";

const ZOOM_STEP = 1.3, PAGE_SLICES = 10;

export const earlier = new Viewport($("earlier"));
export const later = new Viewport($("later"));
export const stage = { tool: "", usualTool: "", showsMarks: true, wantsEarlier: true, isLinked: true, onMove: () => {} };
let offset = [0, 0, 0]; // From a place in the earlier scan to the same in the later: x, y and depth, in mm.
let pointed = later;

export const otherThan = (view) => (view === later ? earlier : later);
export const views = () => ($("earlier").hidden ? [later] : [earlier, later]);
export const redraw = () => views().forEach((view) => view.redraw());
const focus = () => (views().includes(pointed) ? pointed : later);
const placeOf = (view) => [...view.centre, view.n * view.source.stepMm];

export function showEarlier(isShown, isPossible) {
  $("earlier").hidden = !isShown;
  $("stage").classList.toggle("comparing", isShown);
  $("compare").disabled = !isPossible;
  $("link").disabled = !isShown;
  press("compare", isShown);
  press("link", isShown && stage.isLinked);
}

// Say which two places are the same: by default, the two that are on the screen.
export function lineUp(then, now) {
  if (earlier.source && later.source) offset = (now ?? placeOf(later)).map((mm, axis) => mm - (then ?? placeOf(earlier))[axis]);
}

export function follow(view) {
  const other = otherThan(view), way = view === earlier ? 1 : -1;
  other.set({ window: view.window });
  if (stage.isLinked && view.source && other.source) {
    const [x, y, depth] = placeOf(view).map((mm, axis) => mm + way * offset[axis]);
    other.set({ centre: [x, y], n: depth / other.source.stepMm, fieldMm: view.fieldMm });
  }
  [...$("windows").children].forEach((button, n) => button.setAttribute("aria-pressed", view.window === WINDOWS[n]));
  stage.onMove(view);
}

export function chooseTool(tool) {
  $("stage").dataset.tool = stage.tool = tool;
  for (const button of $("tools").querySelectorAll("[id^=tool-]")) press(button.id, button.id === `tool-${tool}`);
  redraw();
}

export function offerWindows(count) {
  $("windows").replaceChildren(...WINDOWS.slice(0, count).map((preset, n) => make("button", {
    title: `W ${preset.width} L ${preset.level} (${n + 1})`, onclick: () => focus().move({ window: preset }),
  }, preset.name)));
}

const scroll = (step) => () => focus().move({ n: focus().n + step });
const zoom = (factor) => () => focus().zoom(factor);

// These may repeat while the key is held.
export const MOVING_KEYS = {
  arrowup: scroll(-1), arrowdown: scroll(1), pageup: scroll(-PAGE_SLICES), pagedown: scroll(PAGE_SLICES),
  home: () => focus().move({ n: 0 }), end: () => focus().move({ n: Infinity }),
  "+": zoom(ZOOM_STEP), "=": zoom(ZOOM_STEP), "-": zoom(1 / ZOOM_STEP),
  ...Object.fromEntries(WINDOWS.map((_, n) => [n + 1, () => $("windows").children[n]?.click()])),
};

for (const view of [earlier, later]) {
  view.onMove = follow;
  view.element.addEventListener("pointerenter", () => { pointed = view; });
}
for (const button of $("tools").querySelectorAll("[id^=tool-]")) {
  button.onclick = () => chooseTool(button.id === `tool-${stage.tool}` ? stage.usualTool : button.id.slice("tool-".length));
}
$("fit").onclick = () => {
  const fieldMm = Math.max(...views().map((view) => view.wholeMm));
  for (const view of views()) view.set({ centre: [0, 0], fieldMm });
};
$("marks").onclick = () => {
  press("marks", stage.showsMarks = !stage.showsMarks);
  redraw();
};
$("link").onclick = () => {
  press("link", stage.isLinked = !stage.isLinked);
  lineUp();
};
press("marks", true);
