// Sources of slices from the server, in true HU. The window is applied here, so dragging it costs no request.

import { Refusal, get, request } from "./api.js";

const CACHE_BYTES = 192 << 20, OUTLINES_KEPT = 4000;
const REQUESTS_AT_ONCE = 3, SLICES_AHEAD = 12, SLICES_BEHIND = 4, RETRY_MS = 1000;
const OUTLINES_AHEAD = [0, 1, -1, 2, -2];

const cache = new Map(); // By address, the least recently shown first.
const greys = new Uint32Array(1 << 16);
let cachedBytes = 0, greysOf = null;

const apply = (matrix, [x, y, z]) => matrix.map((row) => row[0] * x + row[1] * y + row[2] * z + row[3]);

function remember(address, slice) {
  cachedBytes += slice.hu.byteLength - (cache.get(address)?.hu.byteLength ?? 0);
  cache.delete(address);
  cache.set(address, slice);
  for (const [oldest, { hu }] of cache) {
    if (cachedBytes <= CACHE_BYTES) break;
    cache.delete(oldest);
    cachedBytes -= hu.byteLength;
  }
}

// An opaque grey for each 16-bit value.
function greysFor(window) {
  if (greysOf !== window) {
    const low = window.level - window.width / 2;
    for (let hu = -32768; hu < 32768; hu++) {
      const grey = Math.max(0, Math.min(255, Math.round(((hu - low) * 255) / window.width)));
      greys[hu & 0xffff] = 0xff000000 | (grey * 0x010101);
    }
    greysOf = window;
  }
  return greys;
}

class Planes {
  #wanted = 0;
  #way = 1;
  #coming = new Set();
  #failures = new Map();
  #onArrival = () => {};
  #canvas = document.createElement("canvas");
  #drawn = [];

  constructor(address, stamp, count, { ahead = 0, behind = 0, atOnce = 1 } = {}) {
    Object.assign(this, { count, ahead, behind, atOnce, at: (n) => `api/${address}${n}?stamp=${stamp}` });
  }

  get problem() { return this.#failures.get(this.#wanted) ?? ""; }
  has(n) { return cache.has(this.at(n)); }

  want(n, onArrival) {
    [this.#way, this.#wanted, this.#onArrival] = [Math.sign(n - this.#wanted) || this.#way, n, onArrival];
    this.#fetchNext();
  }

  #fetchNext() {
    const steps = this.has(this.#wanted) || this.#drawn.length ? this.ahead + this.behind : 0; // The first image comes alone.
    for (let step = 0; step <= steps && this.#coming.size < this.atOnce; step++) {
      const n = this.#wanted + this.#way * (step <= this.ahead ? step : this.ahead - step);
      if (n >= 0 && n < this.count && !this.has(n) && !this.#coming.has(n) && !this.#failures.has(n)) this.#fetch(n);
    }
  }

  async #fetch(n) {
    this.#coming.add(n);
    try {
      const response = await request(this.at(n));
      remember(this.at(n), { hu: new Int16Array(await response.arrayBuffer()), columns: Number(response.headers.get("X-Columns")) });
    } catch (error) {
      this.#failures.set(n, `This slice cannot be shown: ${error.message}`);
      if (!(error instanceof Refusal)) setTimeout(() => this.#failures.delete(n) && this.#onArrival(), RETRY_MS);
    }
    this.#coming.delete(n);
    this.#onArrival();
    this.#fetchNext();
  }

  picture(n, window) {
    const slice = cache.get(this.at(n)), { hu, columns } = slice, rows = hu.length / columns, canvas = this.#canvas;
    if (this.#drawn[0] !== n || this.#drawn[1] !== window) {
      remember(this.at(n), slice);
      if (canvas.width !== columns || canvas.height !== rows) [canvas.width, canvas.height] = [columns, rows];
      const image = new ImageData(columns, rows), pixels = new Uint32Array(image.data.buffer), table = greysFor(window);
      for (let at = 0; at < hu.length; at++) pixels[at] = table[hu[at] & 0xffff];
      canvas.getContext("2d").putImageData(image, 0, 0);
      this.#drawn = [n, window];
    }
    return [canvas, 0, 0, columns, rows];
  }
}

export class Series extends Planes {
  sides = "ALPR";
  #outlines = new Map();
  #isOutlining = false;

  static async open(key, label) {
    const address = `studies/${key}/series/${encodeURIComponent(label)}`;
    return new Series(key, label, address, await get(address));
  }

  constructor(key, name, base, geometry) {
    const { shape, spacing_mm: spacing } = geometry;
    super(`${base}/slices/`, geometry.stamp, shape[2], { ahead: SLICES_AHEAD, behind: SLICES_BEHIND, atOnce: REQUESTS_AT_ONCE });
    Object.assign(this, { key, name, base, geometry, shape, spacing, stepMm: spacing[2] });
    [this.widthMm, this.heightMm] = [shape[0] * spacing[0], shape[1] * spacing[1]];
  }

  // A place is [x, y, n]: mm from the slice's centre, and the slice.
  fromVoxel(voxel) { return voxel.map((index, axis) => (axis < 2 ? (index - (this.shape[axis] - 1) / 2) * this.spacing[axis] : index)); }
  toVoxel(place) { return place.map((mm, axis) => (axis < 2 ? mm / this.spacing[axis] + (this.shape[axis] - 1) / 2 : mm)); }
  fromLps(point) { return this.fromVoxel(apply(this.geometry.to_voxel, point)); }
  toLps(place) { return apply(this.geometry.to_lps, this.toVoxel(place)); }
  holds([x, y]) { return Math.abs(x) < this.widthMm / 2 && Math.abs(y) < this.heightMm / 2; }

  label(n) {
    const number = this.geometry.images[n];
    return `${number == null ? "Reformatted" : `Image ${number}`}\n${n + 1} / ${this.count} · ${Number(this.stepMm.toFixed(2))} mm`;
  }

  hu(n, at) {
    const [column, row] = this.toVoxel(at).map(Math.round), slice = cache.get(this.at(n));
    return slice && this.holds(at) ? slice.hu[row * slice.columns + column] : null;
  }

  // The contours of a finding on a slice, once they have come.
  contours(finding, n) { return this.#outlines.get(`${finding.reading} ${n}`) ?? []; }

  async wantOutlines(findings, n, onArrival) {
    if (this.#isOutlining) return;
    const spans = findings.map((finding) => [finding.reading, finding.corners.map((corner) => this.fromLps(corner)[2])]);
    for (const at of OUTLINES_AHEAD.map((step) => n + step).filter((at) => at >= 0 && at < this.count)) {
      const missing = spans.filter(([reading, ns]) => Math.min(...ns) <= at && at <= Math.max(...ns) && !this.#outlines.has(`${reading} ${at}`));
      if (!missing.length) continue;
      this.#isOutlining = true;
      const query = missing.map(([reading]) => `reading=${reading}`).join("&");
      const found = await get(`${this.base}/outlines/${at}?${query}`).catch((error) => (error instanceof Refusal ? {} : null));
      this.#isOutlining = false;
      if (!found) return;
      if (this.#outlines.size > OUTLINES_KEPT) this.#outlines.clear();
      for (const [reading] of missing) {
        this.#outlines.set(`${reading} ${at}`, (found[reading] ?? []).map((points) => points.map((voxel) => this.fromVoxel(voxel))));
      }
      return onArrival();
    }
  }
}

// The coronal planes of a series (axis 1), or the sagittal (axis 0).
export class Sections extends Planes {
  constructor(series, axis) {
    super(`${series.base}/${axis ? "coronal" : "sagittal"}/`, series.geometry.stamp, series.shape[axis]);
    Object.assign(this, { series, axis, sides: axis ? "SLIR" : "SPIA", stepMm: series.spacing[axis] });
    [this.widthMm, this.heightMm] = [axis ? series.widthMm : series.heightMm, series.count * series.stepMm];
  }

  label() { return this.axis ? "Coronal" : "Sagittal"; }
  fromPlace(place) { return [place[1 - this.axis], (place[2] - (this.series.count - 1) / 2) * this.series.stepMm]; }
  sliceAt([, y]) { return y / this.series.stepMm + (this.series.count - 1) / 2; }
}
