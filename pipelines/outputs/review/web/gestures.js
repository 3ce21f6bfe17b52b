// Mouse, pen and touch on a viewport. A drag is { move(event), end(event), cancel() }, of which the last two are optional.

const CLICK_PX = { mouse: 4, pen: 6, touch: 10 };
const WHEEL_STEP_PX = 50, WHEEL_NOTCH_PX = 120, WHEEL_LINE_PX = 40, FINGER_STEP_PX = 10, DOUBLING_PX = 200;

const DRAGS = {
  pan(view, start) {
    const held = view.toMm(start);
    return { move: (event) => view.move({ centre: view.toMm(event).map((mm, axis) => view.centre[axis] + held[axis] - mm) }) };
  },
  zoom(view, start) {
    const about = view.toMm(start), fieldMm = view.fieldMm;
    return { move: (event) => view.zoom((view.fieldMm / fieldMm) * 2 ** ((start.clientY - event.clientY) / DOUBLING_PX), about) };
  },
  scroll(view, start) {
    const n = view.n;
    return { move: (event) => view.move({ n: n + (event.clientY - start.clientY) / FINGER_STEP_PX }) };
  },
  window(view, start) {
    const { level, width } = view.window, huPerPx = Math.max(width, 50) / 300;
    return {
      move: (event) => view.move({ window: {
        width: Math.max(1, width + 2 * huPerPx * (event.clientX - start.clientX)), level: level + huPerPx * (event.clientY - start.clientY),
      } }),
    };
  },
};

function pinch(view, pointers) {
  const middle = () => {
    const [a, b] = pointers.values();
    const apart = Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) || 1;
    return { clientX: (a.clientX + b.clientX) / 2, clientY: (a.clientY + b.clientY) / 2, apart };
  };
  const start = middle(), span = view.fieldMm * start.apart, pan = DRAGS.pan(view, start);
  return {
    move() {
      if (pointers.size < 2) return;
      view.set({ fieldMm: span / middle().apart });
      pan.move(middle());
    },
  };
}

// `hands` has tool(), and may have grab(view, event) -> a drag of its own, and click(view, event).
export function listen(view, hands) {
  const surface = view.svg, pointers = new Map();
  let start = null, drag = null, hasMoved = false, turned = 0;

  function begin(event) {
    const tool = hands.tool(), usual = event.pointerType === "touch" || !view.source.hu ? "scroll" : "window";
    if (event.button) return DRAGS[event.button === 2 ? "zoom" : "pan"](view, event);
    return event.shiftKey ? DRAGS.pan(view, event) : hands.grab?.(view, event) ?? (DRAGS[tool] ?? DRAGS[usual])(view, event);
  }
  function abandon() {
    drag?.cancel?.();
    start = drag = null;
  }

  surface.onpointerdown = (event) => {
    if (view.shown == null) return;
    surface.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    view.point(event);
    abandon();
    hasMoved = pointers.size > 1;
    [start, drag] = [event, hasMoved ? pinch(view, pointers) : begin(event)];
  };
  surface.onpointermove = (event) => {
    view.point(event);
    if (!drag || !pointers.has(event.pointerId)) return;
    pointers.set(event.pointerId, event);
    hasMoved ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > (CLICK_PX[event.pointerType] ?? CLICK_PX.mouse);
    if (hasMoved) drag.move(event);
  };
  surface.onpointerup = (event) => {
    pointers.delete(event.pointerId);
    if (drag && hasMoved) drag.end?.(event);
    else if (drag && !start.button) hands.click?.(view, start);
    start = drag = null;
  };
  surface.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    abandon();
  };
  surface.onpointerleave = (event) => event.pointerType === "touch" || view.point(null);
  surface.oncontextmenu = (event) => event.preventDefault();
  addEventListener("keydown", (event) => event.key === "Escape" && abandon());

  // A wheel's notch is one slice. A trackpad sends many small steps, which add up to one.
  view.element.addEventListener("wheel", (event) => {
    event.preventDefault();
    const px = event.deltaY * (event.deltaMode ? WHEEL_LINE_PX : 1);
    if (event.ctrlKey || event.metaKey) return view.zoom(2 ** (-Math.sign(px) * Math.min(Math.abs(px), 30) / 100), view.toMm(event));
    turned = (Math.sign(turned) === Math.sign(px) ? turned : 0) + px;
    if (Math.abs(turned) < WHEEL_STEP_PX) return;
    view.move({ n: view.n + Math.sign(turned) * Math.max(1, Math.round(Math.abs(turned) / WHEEL_NOTCH_PX)) });
    turned = 0;
  }, { passive: false });
}
