// A source of slices for the offline page: a finding's sheet, with a column for each slice and a row for each window.

import { WINDOWS } from "./viewport.js";

export const SHEET_WINDOWS = 3;
const MISSING = "Its pictures are missing. Keep index.html in its folder, beside the folder named pictures.";

export class Sheet {
  sides = "ALPR";
  problem = "";
  #image = new Image();
  #onArrival = () => {};

  constructor({ stack, field_mm: fieldMm, images, step_mm: stepMm }) {
    Object.assign(this, { images, count: images.length, widthMm: fieldMm, heightMm: fieldMm, stepMm: stepMm || 1 });
    this.#image.onload = () => this.#onArrival();
    this.#image.onerror = () => {
      this.problem = MISSING;
      this.#onArrival();
    };
    this.#image.src = stack;
  }

  want(_, onArrival) { this.#onArrival = onArrival; }
  has() { return this.#image.complete && this.#image.naturalWidth > 0; }
  label(n) { return `${this.images[n] == null ? "" : `Image ${this.images[n]}\n`}${n + 1} / ${this.count}`; }

  picture(n, window) {
    const side = this.#image.naturalHeight / SHEET_WINDOWS;
    return [this.#image, n * side, WINDOWS.indexOf(window) * side, side, side];
  }
}
