// Requests to the server. An edit stays in this browser until the server has answered it, so a kill loses none.

import { $, banner } from "../../outputs/review/web/dom.js";

const RETRY_MS = 1000;
const GONE = "The server is not answering. Start medvlm view again, and open the link that it prints.";

export const site = JSON.parse($("site").textContent);
const OUTBOX = `unsent ${site.folder} `;
let isLost = false;

// The server has answered, and said no.
export class Refusal extends Error {}

// A browser may be set to store nothing.
export function stored(job) {
  try {
    return job(localStorage);
  } catch {
    return null;
  }
}

export const unsent = () => stored((storage) => Object.keys(storage).filter((name) => name.startsWith(OUTBOX)).sort()
  .map((name) => ({ name, ...JSON.parse(storage.getItem(name)) }))) ?? [];

function setLost(isNow) {
  const kept = unsent().length ? " Your last edit is not saved yet. This browser keeps it, and that link will save it." : "";
  if (isNow || isLost) banner(isNow ? GONE + kept : "", { closable: false });
  isLost = isNow;
}

export const isConnected = () => !isLost;

export async function request(path, options) {
  const response = await fetch(path, options).catch(() => null);
  setLost(!response || response.status === 403); // A new server on this port has another link.
  if (isLost) throw new Error(GONE);
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  throw new Refusal(said.error ?? (response.status === 413 ? "that is too large" : "the server met an unexpected error"));
}

export const get = async (path) => (await request(`api/${path}`)).json();

export async function post(path, body, type = "application/json") {
  const content = body instanceof Blob ? body : JSON.stringify(body);
  return (await request(`api/${path}`, { method: "POST", headers: { "Content-Type": type }, body: content })).json();
}

export function keep(key, body) {
  const name = `${OUTBOX}${Date.now()} ${Math.random()}`;
  stored((storage) => storage.setItem(name, JSON.stringify({ key, body })));
  return name;
}

// Send a kept edit until it is answered. Sent twice, it is refused the second time, as its `expect` is then stale.
export async function deliver(name, key, body) {
  for (;;) {
    try {
      const reply = await post(`studies/${key}/edits`, body);
      stored((storage) => storage.removeItem(name));
      return reply;
    } catch (error) {
      if (error instanceof Refusal) {
        stored((storage) => storage.removeItem(name));
        throw error;
      }
      await new Promise((resume) => { setTimeout(resume, RETRY_MS); });
    }
  }
}
