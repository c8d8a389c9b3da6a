// Numbers and times, short enough to be taken in at a glance.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const LARGE = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY_AND_CLOCK = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});
const HALF_A_DAY = 12 * 3600;
const TIMESTAMP = /\d{4}-[01]\d-[0-3]\dT[\d:.]+Z/g;

/** @param {number} value */
export function number(value) {
  if (value < 10) return SMALL.format(value);
  return (value < 100_000 ? WHOLE : LARGE).format(value);
}

/** @param {number} value */
export function rate(value) {
  return `${number(value)}/s`;
}

/** @param {number} share */
export function percent(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : `${number(share * 100)}%`;
}

/** @param {number} milliseconds */
export function latency(milliseconds) {
  return milliseconds < 1000 ? `${number(milliseconds)} ms` : `${number(milliseconds / 1000)} s`;
}

/** @type {(count: number, noun: string) => string} */
export function counted(count, noun) {
  return `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} timestamp */
export function unixTime(timestamp) {
  return Date.parse(timestamp) / 1000;
}

/** In the browser's zone, with the day if that could be in doubt. @param {number | string} time */
export function clock(time) {
  const seconds = typeof time === "string" ? unixTime(time) : time;
  if (Number.isNaN(seconds)) return String(time);
  return (Math.abs(Date.now() / 1000 - seconds) < HALF_A_DAY ? CLOCK : DAY_AND_CLOCK).format(seconds * 1000);
}

/** @param {string} text A sentence from the gateway. */
export function withLocalTimes(text) {
  return text.replace(TIMESTAMP, clock);
}

/** @param {(string | false | null | undefined)[]} facts */
export function dotted(...facts) {
  return facts.filter(Boolean).join(" · ");
}

/** @param {string} name Such as `half_open`. */
export function spaced(name) {
  return name.replaceAll("_", " ");
}
