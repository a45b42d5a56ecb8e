// Calls to the router. The key stays in this tab, and goes in a header, so no other site can act with it.

import { queryOf } from "./address.js";

const ROOT = new URL("../../", import.meta.url);
const STORED = "thinkrate.key";
const PATIENCE_SECONDS = 15;

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem(STORED) !== null;

/** All else that the tab kept goes with the old key. */
export function setKey(key) {
  sessionStorage.clear();
  if (key) sessionStorage.setItem(STORED, key);
}

async function call(path, body, signal, method = body ? "POST" : "GET") {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(STORED)}`;
  const request = { method, headers, body: body && JSON.stringify(body), signal };
  const response = await fetch(new URL(path, ROOT), request).catch((error) => {
    throw signal.aborted ? error : new Refusal("The router does not answer. Check that it is running.", 0);
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  const message = said?.error?.message ?? `The router answered ${response.status}. See its log.`;
  const refusal = new Refusal(message, response.status);
  if (response.status === 401) dispatchEvent(new CustomEvent("keyrefused", { detail: refusal }));
  throw refusal;
}

/** A router that hangs would otherwise leave old figures on the screen for good. */
async function promptly(path, body, signal, method) {
  const late = new AbortController();
  const refusal = new Refusal(`The router did not answer within ${PATIENCE_SECONDS} seconds.`, 0);
  const timer = setTimeout(() => late.abort(refusal), PATIENCE_SECONDS * 1000);
  try {
    const response = await call(path, body, AbortSignal.any([late.signal, signal].filter(Boolean)), method);
    return response.status === 204 ? null : await response.json();
  } catch (error) {
    throw late.signal.aborted ? refusal : error;
  } finally {
    clearTimeout(timer);
  }
}

export const get = (name, signal, query = {}) =>
  promptly(`dashboard/api/${name}?${queryOf(query)}`, undefined, signal);

export const post = (path, body) => promptly(path, body);
export const put = (path, body) => promptly(path, body, undefined, "PUT");

/** The data of a stream of server-sent events, as it arrives. */
export async function* events(path, body, signal) {
  const reader = (await call(path, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let block = await reader.read(); !block.done; block = await reader.read()) {
    const whole = (rest + block.value).split("\n");
    rest = whole.pop();
    for (const line of whole) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}
