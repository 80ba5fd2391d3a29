// The HTTP API, which is all that the console knows of the broker, and the console's own addresses.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** The broker said no, or nothing. */
export class Problem extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {string[]} segments
 * @param {Query} [query] What is absent or empty is left out.
 */
function address(segments, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return segments.map(encodeURIComponent).join("/") + (given.length ? `?${search}` : "");
}

/** @type {typeof address} */
export const apiUrl = (segments, query) => `api/${address(segments, query)}`;

/** @type {typeof address} */
export const pageUrl = (segments, query) => `#/${address(segments, query)}`;

/** Who the broker takes this browser for. Without users, that is nobody. */
export const identity = { user: "" };

/**
 * @param {string} url
 * @param {RequestInit} [request]
 */
async function call(url, request = {}) {
  request.headers = new Headers(request.headers);
  // Without it, a refusal would open the browser's own prompt for a password.
  request.headers.set("X-Requested-With", "console");
  request.headers.set("Halfmoon-Partial", "true");
  const response = await fetch(url, request).catch(() => {
    throw new Problem("unreachable", "the broker does not answer; check that it is running");
  });
  const answer = response.status === 204 ? null : await response.json();
  const missing = response.headers.get("Halfmoon-Missing-Shards");
  if (missing) dispatchEvent(new CustomEvent("missingshards", { detail: missing }));
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  if (!response.ok) throw new Problem(answer.code, answer.message);
  return answer;
}

/**
 * @param {string[]} segments
 * @param {Query} [query]
 */
export function get(segments, query) {
  return call(apiUrl(segments, query));
}

/**
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string[]} segments
 * @param {{ body?: object, query?: Query, who?: string, why?: string, shard?: string }} request
 */
export function send(method, segments, { body, query, who, why, shard }) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (who) headers.set("Halfmoon-Who", encodeURIComponent(who));
  if (why) headers.set("Halfmoon-Why", encodeURIComponent(why));
  if (shard) headers.set("Halfmoon-Shard", shard);
  return call(apiUrl(segments, query), { method, headers, body: JSON.stringify(body) });
}

/**
 * The next page that has anything on it. A search stops early, to keep each answer quick.
 * @template Item
 * @param {(from: number | null) => Promise<Api.Page<Item>>} load
 * @param {number | null} [from]
 */
export async function nextFilled(load, from = null) {
  const askedAt = location.hash;
  let page = await load(from);
  while (!page.items.length && page.next !== null && location.hash === askedAt) page = await load(page.next);
  return page;
}
