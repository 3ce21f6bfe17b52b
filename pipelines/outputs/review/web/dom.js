// Elements and messages. Users' text only ever goes into text nodes and attributes.

const NOTICE_MS = 5000;
let noticeTimer;

export const $ = (id) => document.getElementById(id);
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const press = (id, isOn) => $(id).setAttribute("aria-pressed", Boolean(isOn));

export function make(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child != null && child !== false));
  return node;
}

// A message over the scan. A warning stays until it is closed or replaced. `actions` maps a button's text to its job.
export function notice(text, { warning = false, actions = {} } = {}) {
  clearTimeout(noticeTimer);
  const button = ([label, job]) => make("button", { onclick: () => { notice(""); job(); } }, label);
  const buttons = Object.entries(warning ? { ...actions, Close: () => {} } : actions).map(button);
  Object.assign($("notice"), { hidden: !text, className: warning ? "warning" : "" });
  $("notice").replaceChildren(make("span", {}, text), ...buttons);
  if (text && !buttons.length) noticeTimer = setTimeout(() => notice(""), NOTICE_MS);
}

// A message across the top of either screen.
export function banner(text, { closable = true } = {}) {
  $("banner").hidden = !text;
  const close = closable ? [make("button", { onclick: () => banner("") }, "Close")] : [];
  $("banner").replaceChildren(make("span", {}, text), ...close);
}
