// What the page knows of the gateway, and what its user has chosen.

import { call } from "./api.js";

const SECONDS_KEPT = 600;
export const SPARKLINE_SECONDS = 60;
const EVENTS_KEPT = 1000;
/** The gateway is asked for this many of each kind of thing. It picks those that most need attention. */
export const MOST_LISTED = 40;
export const LETTERS_PER_PAGE = 10;
const FORECAST_EVERY_MS = 10_000;
/** A search through many dead letters takes a while, so it is repeated only after this many times as long. */
const PAUSE_PER_SEARCH = 5;

export const known = {
  /** @type {Status | null} */
  status: null,
  /** @type {Report | null} */
  report: null,
  /** For the sparklines of all routes. @type {Second[]} */
  lastMinute: [],
  /** For the charts. @type {{route: string | null, seconds: Second[]}} */
  charted: { route: null, seconds: [] },
  /** Also those from before a restart. @type {(GatewayEvent & {process: string})[]} */
  events: [],
  /** One page, and the first of the next page if there is one. @type {DeadLetter[]} */
  deadLetters: [],
  /** @type {{at: number, asked: string | null, outlooks: Named<Outlook>}} */
  forecast: { at: Number.NEGATIVE_INFINITY, asked: null, outlooks: {} },
};

export const chosen = {
  /** The route that the charts show; null for all. @type {string | null} */
  route: null,
  span: 120,
  find: "",
  /** The chart and the time whose values are being read. @type {{chart: string, time: number} | null} */
  cursor: null,
  letterFilter: "",
  /** For each page of dead letters that was turned, its last ID. @type {number[]} */
  letterPages: [],
};

export const changes = new EventTarget();

/** @param {Partial<typeof chosen>} choice */
export function choose(choice) {
  Object.assign(chosen, choice);
  changes.dispatchEvent(new Event("change"));
}

/** For a choice that changes what the gateway is asked. @param {Partial<typeof chosen>} choice */
export function chooseAndRead(choice) {
  choose(choice);
  // The next poll reports a gateway that is gone.
  refresh().catch(() => {});
}

/** @type {Promise<unknown>} */
let reading = Promise.resolve();
/** @type {Promise<void> | null} */
let queued = null;

/** One at a time, so that an old answer never replaces a newer one. Calls made meanwhile share the next reading. */
export function refresh() {
  queued ??= reading.then(read, read);
  reading = queued;
  return queued;
}

async function read() {
  queued = null;
  /** @type {[Status, Report, Pick<typeof known, "charted" | "lastMinute">, typeof known.forecast]} */
  const [status, report, traffic, forecast] = await Promise.all([
    call("GET", `status?${new URLSearchParams({ most: String(MOST_LISTED), find: chosen.find })}`),
    call("GET", `findings?most=${MOST_LISTED}`),
    readTraffic(),
    readForecast(),
  ]);
  const events = await readEvents(status.id);
  Object.assign(known, { status, report, forecast, events }, traffic);
  choose({});
  readDeadLetters(status);
}

async function readTraffic() {
  const { route } = chosen;
  /** @type {(kept: Second[], most: number, query: string) => Promise<Second[]>} */
  const extended = async (kept, most, query) => [...kept, ...(await call("GET", `traffic?${query}`))].slice(-most);
  const kept = known.charted.route === route ? known.charted.seconds : [];
  const only = `route=${encodeURIComponent(route ?? "")}`;
  const seconds = await extended(kept, SECONDS_KEPT, `${only}&after=${kept.at(-1)?.time ?? 0}`);
  const after = Math.max(known.lastMinute.at(-1)?.time ?? 0, (seconds.at(-1)?.time ?? 0) - SPARKLINE_SECONDS);
  const lastMinute = await extended(known.lastMinute, SPARKLINE_SECONDS, `after=${after}`);
  return { charted: { route, seconds }, lastMinute };
}

/** Each process numbers its events afresh. @param {string} process */
async function readEvents(process) {
  const after = known.events.findLast((event) => event.process === process)?.id ?? 0;
  /** @type {GatewayEvent[]} */
  const events = await call("GET", `events?after=${after}`);
  return [...known.events, ...events.map((event) => ({ ...event, process }))].slice(-EVENTS_KEPT);
}

/** @returns {Promise<typeof known.forecast>} */
async function readForecast() {
  const [at, asked] = [performance.now(), chosen.route];
  if (known.forecast.asked === asked && at - known.forecast.at < FORECAST_EVERY_MS) return known.forecast;
  const query = asked === null ? "most=1" : `route=${encodeURIComponent(asked)}`;
  return { at, asked, outlooks: await call("GET", `forecast?${query}`) };
}

let letterSearch = { query: "", repeatAt: 0 };

/** Apart from the rest, so that a slow or failing disk does not hold up the page. @param {Status} status */
async function readDeadLetters({ queue }) {
  const [after, most] = [String(chosen.letterPages.at(-1) ?? 0), String(LETTERS_PER_PAGE + 1)];
  const [query, began] = [String(new URLSearchParams({ find: chosen.letterFilter, after, most })), performance.now()];
  if (query === letterSearch.query && began < letterSearch.repeatAt) return;
  const search = { query, repeatAt: Number.POSITIVE_INFINITY };
  letterSearch = search;
  const hasAny = Object.values(queue).some(({ dead }) => dead > 0);
  const letters = hasAny ? await call("GET", `queue/dead_letters?${query}`).catch(() => known.deadLetters) : [];
  search.repeatAt = began + PAUSE_PER_SEARCH * (performance.now() - began);
  if (search !== letterSearch) return;
  known.deadLetters = letters;
  if (letters.length === 0 && chosen.letterPages.length > 0) chooseAndRead({ letterPages: [] });
  else if (hasAny) choose({});
}

/** The gateway's Unix time, which need not be the browser's. */
export function now() {
  return known.charted.seconds.at(-1)?.time ?? Date.now() / 1000;
}
