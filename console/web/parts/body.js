// A message's body, as JSON, text or hex.

import { fill, h } from "../dom.js";
import { bytes } from "../format.js";
import { muted } from "./basics.js";

const TOKENS = /("(?:[^"\\]|\\.)*")(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],]+/g;
const DEEPEST_INDENT = 24;

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/**
 * Indents the text itself: parsing and printing would round long numbers, such as ids.
 * @param {string} text
 */
function asJson(text) {
  let depth = 0;
  /** @param {number} step */
  const newLine = (step) => {
    depth += step;
    return `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  };
  return [...text.matchAll(TOKENS)].map(([token, string, colon]) => {
    if (string) return colon ? [h("span", "info", string), ": "] : h("span", "good", string);
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    return token === "," ? token + newLine(0) : h("span", "warn", token);
  });
}

/** @param {Uint8Array} data */
function asHex(data) {
  const lines = [];
  for (let at = 0; at < data.length; at += 16) {
    const row = [...data.subarray(at, at + 16)];
    const digits = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    lines.push(`${at.toString(16).padStart(4, "0")}  ${digits.padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** @param {Api.Content} content */
export function bodyView({ body, body_base64 = "", body_bytes, body_truncated }) {
  const data =
    body === undefined
      ? Uint8Array.from(atob(body_base64), (it) => it.charCodeAt(0))
      : new TextEncoder().encode(body);
  const text = body ?? new TextDecoder().decode(data);
  /** @type {Record<string, () => Child>} */
  const forms = {
    ...(isJson(text) && { JSON: () => asJson(text) }),
    Text: () => text,
    Hex: () => asHex(data),
  };
  const view = h("pre", { tabindex: 0, role: "region", "aria-label": "Body" });
  const switches = Object.keys(forms).map((form) =>
    h("button", { type: "button", onclick: () => show(form) }, form),
  );
  /** @param {string} form */
  const show = (form) => {
    for (const one of switches) one.ariaPressed = String(one.textContent === form);
    view.className = form === "Hex" ? "body" : "body wrapped";
    fill(view, forms[form]());
  };
  show(body === undefined ? "Hex" : Object.keys(forms)[0]);
  const size = body_truncated ? `the first ${bytes(data.length)} of ${bytes(body_bytes)}` : bytes(body_bytes);
  return [h("header", {}, h("h3", {}, "Body ", muted(size)), h("div", "tabs small", switches)), view];
}
