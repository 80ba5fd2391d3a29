// How numbers, times and the API's words are spelled for people.

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const full = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const ofDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const ofYear = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export const number = whole.format;
export const instant = full.format;
export const day = ofYear.format;
export const clock = ofDay.format;

/** @param {number} value */
export const compact = (value) => brief.format(Math.round(value * 10) / 10);

/** @type {(amount: number, noun: string) => string} */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} amount */
export function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(amount, 1)) / 10));
  return `${(amount / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms >= 1000 && ms < 10_000) return `${Math.round(ms / 100) / 10} s`;
  const units = Object.entries({ d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 });
  const [unit, size] = units.find(([, size]) => ms >= 2 * size || ms === size) ?? ["ms", 1];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** @param {number} at */
export const ago = (at) => (Date.now() - at < 10_000 ? "just now" : `${duration(Date.now() - at)} ago`);

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * `retries_exhausted` as "Retries exhausted".
 * @param {string} word
 */
export const words = (word) => capitalized(word.replaceAll("_", " "));
