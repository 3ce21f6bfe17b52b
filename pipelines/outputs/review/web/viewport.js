// One pane that shows a stack of slices. A source of slices has:
//   count, stepMm, widthMm, heightMm, sides (the letters at the top, right, bottom and left), problem,
//   want(n, onArrival), has(n), picture(n, window) -> [image, x, y, width, height], label(n), and hu(n, at) if it can.

import { clamp, make } from "./dom.js";
import { frame } from "./marks.js";

export const WINDOWS = JSON.parse(document.getElementById("presets").textContent);
const SMALLEST_FIELD_MM = 10, LARGEST_FIELD_MM = 3000;

export class Viewport {
  source = null;
  n = 0; // The slice that is wanted. `shown` is the one on the screen, to which the marks and a click belong.
  shown = null;
  centre = [0, 0];
  fieldMm = 400; // Across the shorter side.
  window = WINDOWS[1];
  pointer = null;
  marks = () => [];
  onMove = () => {}; // The user has scrolled, zoomed, panned or windowed.
  #painted = "";
  #frame = 0;

  constructor(element, { isSmall = false } = {}) {
    Object.assign(this, { element, isSmall, canvas: make("canvas"), svg: make("svg:svg") });
    this.slider = make("input", { type: "range", min: 0, tabindex: -1, "aria-label": "Slice", hidden: "" });
    this.slider.oninput = () => this.move({ n: Number(this.slider.value) });
    this.corners = Object.fromEntries(["caption", "image", "window", "message"].map((name) => [name, make("div", { class: `corner ${name}` })]));
    element.classList.add("viewport");
    element.append(this.canvas, this.svg, ...Object.values(this.corners), this.slider);
    new ResizeObserver(() => this.redraw()).observe(element);
  }

  get width() { return this.element.clientWidth; }
  get height() { return this.element.clientHeight; }
  get pxPerMm() { return Math.min(this.width, this.height) / this.fieldMm; }
  get isReady() { return !this.source || Boolean(this.source.problem) || this.shown === this.n; }

  // The field in which the whole slice shows.
  get wholeMm() {
    const { source, width, height } = this;
    return source && width && height ? Math.min(width, height) * Math.max(source.widthMm / width, source.heightMm / height) : this.fieldMm;
  }

  toScreen([x, y]) {
    return [(x - this.centre[0]) * this.scale + this.middle[0], (y - this.centre[1]) * this.scale + this.middle[1]];
  }

  toMm({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2].map((px, axis) => px / this.pxPerMm + this.centre[axis]);
  }

  // Without a source, `message` says why.
  open(source, message = "") {
    Object.assign(this, { source, message, shown: null, centre: [0, 0] });
    this.#painted = "";
    this.set({ n: (source?.count ?? 0) >> 1, fieldMm: this.wholeMm });
  }

  set(state) {
    Object.assign(this, state);
    this.n = clamp(Math.round(this.n), 0, (this.source?.count ?? 1) - 1);
    this.fieldMm = clamp(this.fieldMm, SMALLEST_FIELD_MM, LARGEST_FIELD_MM);
    this.redraw();
  }

  move(state) {
    this.set(state);
    this.onMove(this);
  }

  zoom(factor, about = this.centre) {
    const kept = clamp(this.fieldMm / factor, SMALLEST_FIELD_MM, LARGEST_FIELD_MM) / this.fieldMm;
    this.move({ fieldMm: this.fieldMm * kept, centre: about.map((mm, axis) => mm + (this.centre[axis] - mm) * kept) });
  }

  // Show the window, and the HU under a pointer event.
  point(event) {
    const isShown = this.shown != null && !this.isSmall, { level, width } = this.window;
    const hu = isShown && event ? this.source.hu?.(this.shown, this.toMm(event)) : null;
    this.pointer = event;
    this.corners.window.textContent = isShown ? `${hu == null ? "" : `${hu} HU\n`}W ${Math.round(width)} L ${Math.round(level)}` : "";
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.width && this.height) this.#paint();
    });
  }

  #paint() {
    const { source, corners } = this;
    source?.want(this.n, () => this.shown === this.n || this.redraw());
    this.shown = source ? this.#nearestAtHand() : null;
    Object.assign(this, { scale: this.pxPerMm, middle: [this.width / 2, this.height / 2] });
    this.#paintSlice();
    const isShown = this.shown != null;
    Object.assign(this.slider, { hidden: this.isSmall || !(source?.count > 1), max: (source?.count ?? 1) - 1, value: this.n });
    this.svg.replaceChildren(...(isShown ? [...frame(this), ...this.marks(this)] : []));
    corners.message.textContent = source ? source.problem || (isShown ? "" : "Loading…") : this.message;
    corners.image.textContent = isShown ? source.label(this.shown) : "";
    this.point(this.pointer);
    this.element.dataset.slice = this.shown ?? "";
    this.element.dispatchEvent(new Event("paint"));
  }

  // While the wanted slice is on its way, the nearest that has come keeps a fast scroll moving.
  #nearestAtHand() {
    const last = this.source.problem ? this.n : this.shown ?? this.n, step = Math.sign(last - this.n);
    for (let n = this.n; ; n += step) {
      if (this.source.has(n)) return n;
      if (n === last) return null;
    }
  }

  #paintSlice() {
    const { canvas, source, shown } = this, ratio = devicePixelRatio;
    const size = [this.width, this.height].map((px) => Math.round(px * ratio));
    const state = JSON.stringify([size, shown, this.centre, this.fieldMm, this.window]);
    if (state === this.#painted) return;
    this.#painted = state;
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    const context = canvas.getContext("2d", { alpha: false });
    context.fillRect(0, 0, ...size);
    if (shown == null) return;
    const corner = this.toScreen([-source.widthMm / 2, -source.heightMm / 2]), sides = [source.widthMm, source.heightMm];
    context.drawImage(...source.picture(shown, this.window), ...[...corner, ...sides.map((mm) => mm * this.scale)].map((px) => px * ratio));
  }
}
