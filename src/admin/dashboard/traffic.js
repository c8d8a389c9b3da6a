// The charts of requests and latency, and the table of routes that picks what they show.

import { chart, plot } from "./chart.js";
import { h } from "./dom.js";
import { GROUPS, reasonsIn } from "./outcomes.js";
import { choose, chooseAndRead, chosen, known, now, SPARKLINE_SECONDS } from "./state.js";
import { button, cell, listed, note, panel, segments, table } from "./widgets.js";
import { dotted, latency, number, percent, rate, unixTime } from "./words.js";

const QUANTILES = ["p50", "p99", "p99.9"];
/** A longer step from one second to the next means that the gateway was not running. */
const LONGEST_STEP = 2;
/** @type {Sample} */
const NO_REQUESTS = { groups: {}, latency_ms: null };

/** @typedef {{time: number, sample: Sample | null}} Column What is not known is null, and is drawn as a gap. */

/** @type {(seconds: Second[], route: string | null, from: number) => Column[]} */
function columnsOf(seconds, route, from) {
  /** @type {Column[]} */
  const columns = [];
  for (const { time, length, total, routes, routes_left_out } of seconds.filter(({ time }) => time >= from)) {
    const previous = columns.at(-1)?.time ?? time;
    if (time - previous > LONGEST_STEP) columns.push({ time: previous + 1, sample: null });
    const own = route === null ? total : Object.hasOwn(routes, route) && routes[route];
    const sample = own || (routes_left_out > 0 ? null : NO_REQUESTS);
    columns.push({ time, sample: length > LONGEST_STEP ? null : sample });
  }
  return columns;
}

/** The groups, each on top of the one before. @type {(columns: Column[]) => Series[]} */
function stacked(columns) {
  const stacks = columns.map((column) => ({ ...column, top: 0 }));
  return GROUPS.map((group) => {
    const points = stacks.map((stack) => {
      const low = stack.top;
      stack.top += stack.sample?.groups[group] ?? 0;
      return { time: stack.time, low, value: stack.sample && stack.top };
    });
    return { label: group, style: group, points };
  });
}

/** @type {(columns: Column[]) => Series[]} */
function quantiles(columns) {
  return QUANTILES.map((label, index) => {
    const points = columns.map(({ time, sample }) => ({ time, value: sample?.latency_ms?.[index] ?? null }));
    return { label, style: label.replace(".", ""), points };
  }).reverse();
}

/** @param {string | null} route */
export function chartRoute(route) {
  chooseAndRead({ route });
  document.getElementById("traffic")?.scrollIntoView({ block: "nearest" });
}

export function trafficPanel() {
  const [{ route, seconds }, { span }, to] = [known.charted, chosen, now()];
  const from = Math.min(Math.max(to - span, seconds[0]?.time ?? 0), to - SPARKLINE_SECONDS);
  const columns = columnsOf(seconds, route, from);
  /** @type {Chart["marks"]} */
  const marks = known.events
    .filter((event) => ["override", "canary", "gateway"].includes(event.kind) && unixTime(event.time) >= from)
    .map((event) => ({ time: Math.min(unixTime(event.time), to), tone: event.trouble ? "failed" : "changed" }));
  const spans = segments(
    "Time shown",
    [1, 2, 10].map((minutes) => [`${minutes} min`, span === minutes * 60, () => choose({ span: minutes * 60 })]),
  );
  return panel(
    "traffic",
    route === null ? "All routes" : `Route ${route}`,
    [route !== null && button("All routes", "charts", () => chartRoute(null)), spans],
    chart({ name: "Requests per second", series: stacked(columns), from, to, format: number, marks }),
    chart({ name: "Latency", series: quantiles(columns), from, to, format: latency, marks }),
  );
}

/** @param {[string, Route]} entry */
function routeRow([name, { path, hosts, upstreams, priority, recent }]) {
  const [isShown, to] = [chosen.route === name, now()];
  const from = to - SPARKLINE_SECONDS;
  const host = hosts.length === 1 ? hosts[0]?.replace(/^\./, "*.") : "";
  const targets = upstreams.length > 0 ? ` → ${[...new Set(upstreams)].join(", ")}` : "";
  const facts = dotted(
    `${host}${path}${targets}`,
    priority !== "normal" && priority,
    Boolean(recent?.idle_seconds) && `last request ${recent?.idle_seconds} s ago`,
  );
  const cells = GROUPS.map((group) => {
    const [count = 0, [why]] = [recent?.per_second[group], reasonsIn(group, recent)];
    const reason = why && (group === "passed" ? `${percent(why.per_second / count)} ${why.text}` : why.text);
    return cell(group, count > 0 && [h(`b.${group}`, {}, rate(count)), note(reason)]);
  });
  const p99 = recent?.latency_ms?.[1];
  const onclick = () => chartRoute(isShown ? null : name);
  const pick = h("button.link", { type: "button", "aria-pressed": String(isShown), onclick }, name);
  const series = stacked(columnsOf(known.lastMinute, name, from));
  return h(
    "tr",
    { "data-key": name },
    h("th", { scope: "row" }, pick, note(facts)),
    h("td.sparkline", {}, plot({ name: `The last minute of ${name}`, series, from, to })),
    cells,
    cell("p99", p99 !== undefined && latency(p99)),
  );
}

/** The index of its worst group, or 0. Rows are not ordered by their figures, so that they keep their places.
 * @param {Route} route */
function gravity({ recent }) {
  return GROUPS.findLastIndex((group) => group !== "rejected" && recent?.per_second[group]) + 1;
}

/** @param {Status} status */
export function routesPanel(status) {
  const { entries, rest } = listed(status, "routes", "route");
  const rows = entries.sort(([, a], [, b]) => gravity(b) - gravity(a)).map(routeRow);
  const body = rows.length > 0 && table(["route", "last minute", ...GROUPS, "p99"], rows);
  return panel("routes", "Routes", note("Worst first. Pick one to chart it."), body, rest);
}
